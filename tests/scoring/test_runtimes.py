from types import SimpleNamespace

import onnxruntime as ort
import pytest

from clickrate.errors import OptionError
from clickrate.hardware import count_gpus, why_torch_has_no_gpu
from clickrate.scoring import runtimes
from clickrate.scoring.runtimes import Runtime


@pytest.mark.skipif(count_gpus() > 0, reason="has a GPU")
def test_auto_takes_the_cpu_where_the_cuda_provider_is_listed_but_cannot_load(monkeypatch):
    monkeypatch.setattr(runtimes, "count_gpus", lambda: 1)
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])

    assert Runtime().settled().device == "cpu"
    with pytest.raises(OptionError, match=r"onnxruntime-gpu\[cuda,cudnn\]"):
        Runtime(device="cuda").settled()


def test_a_card_that_torch_lists_but_has_no_code_for_is_no_gpu():
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAdvice")

    torch = SimpleNamespace(__version__="2", cuda=SimpleNamespace(is_available=lambda: True), ones=ones)

    assert why_torch_has_no_gpu(torch, 0).endswith(
        "cannot use GPU 0: CUDA error: no kernel image is available for execution on the device"
    )
