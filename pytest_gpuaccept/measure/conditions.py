"""What decides the bits of a result, apart from the work and the health of the device."""

from __future__ import annotations

import contextlib
import ctypes
import os
from pathlib import Path
from typing import Any

import torch

from pytest_gpuaccept.catalog.benchmark import Placement

# Those by which torch or a BLAS chooses its kernels.
_VARIABLES = (
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "TORCH_BLAS_PREFER_",
    "CUBLAS_WORKSPACE_",
    "CUBLASLT_WORKSPACE_",
    "CUBLAS_EMULAT",
    "CUDA_MPS_ACTIVE_THREAD_",
    "HIPBLASLT_ALLOW_TF32",
    "PYTORCH_TUNABLEOP_ENABLED",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "ONEDNN_MAX_CPU_ISA",
)
_MPS_ENABLED = 133  # a CUdevice_attribute


def _under_mps(index: int) -> bool:
    """The driver says so from CUDA 12.3 on. Before that, the daemon's control pipe is the only sign."""
    enabled = ctypes.c_int()
    with contextlib.suppress(OSError, AttributeError):
        if not ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(ctypes.byref(enabled), _MPS_ENABLED, index):
            return bool(enabled.value)
    return os.path.exists(Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control"))


def conditions(placement: Placement, device: torch.device) -> dict[str, Any]:
    """Plain data. Two devices' digests can be compared only if this is the same for both."""
    found = {
        "model": placement.device.name,
        "torch": str(torch.__version__),
        "settings": dict(placement.settings),
        "environment": {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)},
    }
    if device.type == "cpu":
        capability = getattr(torch._C, "_get_cpu_capability", str)  # torch 2.0 does not say
        return {**found, "threads": torch.get_num_threads(), "instruction_set": capability()}
    return {
        **found,
        "runtime": torch.version.cuda or torch.version.hip,
        "driver": placement.inventory.driver,
        # Kernels split their work, and random numbers are dealt out, by the number of SMs.
        "sm_count": torch.cuda.get_device_properties(device).multi_processor_count,
        "mps": placement.device.kind == "cuda" and _under_mps(device.index),
    }
