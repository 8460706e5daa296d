"""The settings of ONNX Runtime's CUDA provider, in this process and in Triton alike."""


def is_half_precision(graph: bytes) -> bool:
    import onnx  # Inference on the CPU never needs it.

    weights = onnx.load_from_string(graph).graph.initializer
    return any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in weights)


def cuda_options(half_precision: bool) -> dict[str, str]:
    """TF32 would lower an fp32 release's precision, but without it fp16 gets no tensor cores.

    The default search for convolution algorithms times them all for each new batch size.
    """
    return {"use_tf32": str(int(half_precision)), "cudnn_conv_algo_search": "HEURISTIC"}
