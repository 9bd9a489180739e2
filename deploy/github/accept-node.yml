# Copy to .github/workflows/ in a repository that has pytest-gpuaccept checked in at its top, such as a fork.
# It runs on a self-hosted runner on the node, chosen by its label.
name: Accept a GPU node
on:
  workflow_dispatch:
    inputs:
      runner: {description: The label of the node's runner, required: true}
      baseline: {description: Baseline, default: auto}
      count: {description: GPUs that must be there, default: "8"}
      level: {description: Level, type: choice, options: [standard, quick, health, burn-in]}

permissions:
  contents: read

jobs:
  accept:
    runs-on: [self-hosted, "${{ inputs.runner }}"]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Install beside the node's own torch
        run: |
          python3 -m venv --system-site-packages "$RUNNER_TEMP/gate"
          "$RUNNER_TEMP/gate/bin/pip" install .
          echo "$RUNNER_TEMP/gate/bin" >> "$GITHUB_PATH"
      - name: Require the machine's ledger, so that its own checks see a fault
        run: |
          state=${GPUACCEPT_STATE:-/var/lib/gpuaccept}
          mkdir -p "$state" && test -w "$state" || {
            echo "Run this once on the node: sudo mkdir -p $state && sudo chown -R $(id -un) $state"
            exit 1
          }
      - name: Measure and judge
        env:  # as variables, so that no input becomes part of the script
          BASELINE: ${{ inputs.baseline }}
          COUNT: ${{ inputs.count }}
          LEVEL: ${{ inputs.level }}
        run: >-
          gpuaccept run --gpu-baseline="$BASELINE" --gpu-count="$COUNT" --gpu-level="$LEVEL"
          --gpu-report=out/diagnosis_summary.json
          --gpu-output=out/report.html --gpu-output=out/summary.md --gpu-output=out/junit.xml
      - name: Show the verdict
        if: always()
        run: cat out/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: gpuaccept, path: out}
