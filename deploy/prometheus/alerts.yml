# For a timer that runs: gpuaccept check --gpu-output=/var/lib/prometheus/node-exporter/gpuaccept.prom
groups:
  - name: gpuaccept
    rules:
      - alert: GpuNodeRejected
        expr: gpuaccept_accepted == 0
        for: 15m  # it is also 0 while a run lasts
        annotations:
          summary: "{{ $labels.node }} is not accepted; gpuaccept_causes has the part and the action"
      - alert: GpuClusterRejected  # for the file of gpuaccept fleet --fabric, in which every node may be accepted
        expr: gpuaccept_cluster_accepted == 0
        for: 15m
        annotations:
          summary: "The cluster is not accepted; gpuaccept_cluster_issues has the category"
      - alert: GpuCheckStopped
        expr: time() - gpuaccept_report_timestamp_seconds > 3600
        annotations:
          summary: "{{ $labels.instance }} has had no check for an hour"
