"""Where PyTorch has the names that cldiff imports at their first use, or keeps elsewhere."""

_FOR_EACH = """
    abs add addcdiv addcmul clamp_max clamp_min div exp lerp maximum minimum mul neg pow reciprocal
    sign sqrt sub
"""
METHODS_AS_FUNCTIONS = """
    abs_ ceil_ clamp_ clamp_max_ clamp_min_ clip_ cos_ detach detach_ erf_ exp_ fill_ floor_
    get_device is_signed log1p_ log_ nan_to_num_ neg_ reciprocal_ relu_ round_ rsqrt_ sigmoid_ sin_
    sqrt_ square_ tanh_ trunc_ zero_
"""
# For a module of ours, the modules that hold the rest of its names.
LATE_NAMES = {
    "": {
        "amp": "GradScaler autocast",
        "amp.autocast_mode": """
            get_autocast_cpu_dtype get_autocast_dtype get_autocast_gpu_dtype is_autocast_cpu_enabled
            is_autocast_enabled set_autocast_dtype set_autocast_enabled
        """,
        "everyday.gpus": "OutOfMemoryError",
        "everyday.internals": """
            cdouble cfloat complex32 complex64 complex128 float8_e4m3fn float8_e5m2
            uint16 uint32 uint64
        """,
        "everyday.lists": " ".join(
            f"_foreach_{stem}{ending}" for stem in _FOR_EACH.split() for ending in ("", "_")
        )
        + " _foreach_copy_ _foreach_norm _foreach_zero_",
        "everyday.marks": "_assert",
        "everyday.settings": """
            get_device_module set_default_tensor_type set_flush_denormal set_num_interop_threads
        """,
        "everyday.streams": "Event Stream",
        "everyday.unusable": "PyTorchFileReader SymInt",
        "func": "vmap",
        "jit": "ScriptModule",
        "linalg.determinants": "logdet",
        "linalg.elimination": "lu_unpack",
        "linalg.older": """
            cholesky det inverse lu lu_solve matrix_exp matrix_power pinverse qr slogdet svd
            triangular_solve
        """,
        "linalg.triangular": "cholesky_inverse cholesky_solve",
        "nn.functional": """
            adaptive_avg_pool1d avg_pool1d bilinear celu conv3d conv_transpose3d cosine_similarity
            group_norm hardshrink layer_norm max_pool1d max_pool2d max_pool3d pairwise_distance
            pixel_shuffle pixel_unshuffle prelu rms_norm selu threshold
        """,
        "rare.operations": f"""
            asarray constant_pad_nd dropout frombuffer ger hamming_window hann_window memory_format
            newaxis pca_lowrank poisson range svd_lowrank typename vander {METHODS_AS_FUNCTIONS}
        """,
        "rare.storage": "UntypedStorage",
        "rare.striding": "as_strided",
        "runner": "stand_in_for_torch",
        "sparse": "sparse_coo sparse_coo_tensor spmm strided",
    },
    "accelerator": {
        "everyday.gpus": "max_memory_reserved memory_reserved memory_stats",
        "everyday.streams": "current_stream",
    },
    "autograd": {"autograd.variable": "Variable"},
    "compiler": {
        "capture": "compile",
        "everyday.marks": """
            allow_in_graph assume_constant_result cudagraph_mark_step_begin disable is_compiling
            is_dynamo_compiling is_exporting reset
        """,
    },
    "cuda": {
        "everyday.gpus": """
            BFloat16Tensor CharTensor HalfTensor ShortTensor
            BoolTensor ByteTensor DoubleTensor FloatTensor IntTensor LongTensor OutOfMemoryError
            device get_device_capability get_rng_state get_rng_state_all initial_seed
            is_initialized max_memory_cached max_memory_reserved mem_get_info memory_cached
            memory_reserved memory_stats memory_summary reset_max_memory_allocated
            reset_max_memory_cached seed seed_all set_rng_state set_rng_state_all
        """,
        "everyday.marks": "init ipc_collect is_current_stream_capturing",
        "everyday.streams": "Event Stream current_stream stream",
        "everyday.unusable": "CUDAGraph StreamContext graph",
    },
    "distributed": {
        "everyday.backend_names": """
            Backend is_gloo_available is_mpi_available is_nccl_available is_torchelastic_launched
        """,
        "everyday.unusable": """
            ProcessGroup all_gather_into_tensor all_to_all_single get_process_group_ranks
        """,
    },
    "hub": {"everyday.internals": "urlparse"},
    "nn": {
        "rare.layers": """
            AdaptiveAvgPool3d AdaptiveMaxPool3d AlphaDropout Bilinear CircularPad1d CircularPad2d
            CircularPad3d ConstantPad3d Dropout3d EmbeddingBag GaussianNLLLoss InstanceNorm3d
            LPPool1d LPPool2d LocalResponseNorm MaxUnpool1d MaxUnpool2d MaxUnpool3d
            MultiLabelSoftMarginLoss RReLU ReflectionPad3d ReplicationPad3d Softmax2d SyncBatchNorm
            ZeroPad3d
        """,
        "nn.layers.lazy": """
            LazyBatchNorm1d LazyBatchNorm2d LazyBatchNorm3d LazyConv1d LazyConv2d LazyConv3d
            LazyConvTranspose1d LazyConvTranspose2d LazyConvTranspose3d LazyLinear
            UninitializedParameter
        """,
        "nn.layers.one_device": "DataParallel",
    },
    "nn.functional": {
        "ops.tensor": "Tensor",
        "rare.attention": "multi_head_attention_forward",
        "rare.functional": """
            adaptive_avg_pool3d adaptive_max_pool3d affine_grid alpha_dropout bilinear dropout3d
            elu_ embedding_bag gaussian_nll_loss grid_sample leaky_relu_ local_response_norm
            lp_pool1d lp_pool2d max_unpool1d max_unpool2d max_unpool3d multilabel_soft_margin_loss
            relu_ rrelu upsample upsample_bilinear upsample_nearest
        """,
    },
    "nn.init": {
        "everyday.old_names": """
            constant kaiming_normal kaiming_uniform normal orthogonal uniform xavier_normal
            xavier_uniform
        """
    },
    "nn.parallel": {"nn.layers.one_device": "DataParallel"},
    "nn.parameter": {"nn.layers.lazy": "UninitializedParameter is_lazy"},
    "nn.utils": {
        "nn.utils.hooked_norms": """
            remove_spectral_norm remove_weight_norm spectral_norm weight_norm
        """,
        "everyday.old_names": "clip_grad_norm",
        "rare.utilities": "skip_init",
    },
    "nn.utils.rnn": {"rare.utilities": "unpack_sequence unpad_sequence"},
    "nn.utils.prune": {"everyday.unusable": "BasePruningMethod LnStructured RandomStructured"},
    "profiler": {"everyday.marks": "kineto_available"},
    "optim.optimizer": {"everyday.internals": "ParamsT required"},
    "testing": {"everyday.old_names": "assert_allclose"},
    "utils.checkpoint": {"everyday.internals": "get_device_states set_device_states"},
    "serialization": {"checkpoints": "load save"},
}

_LAYER_FILES = """
    activation adaptive batchnorm container conv distance dropout flatten fold instancenorm lazy
    linear loss module normalization padding pixelshuffle pooling rnn sparse transformer upsampling
    utils
"""
_INTERNALS = "everyday.internals"
_MARKS = ("everyday.marks",)
_UNUSABLE = ("everyday.unusable",)
_SHARDING_FILES = """
    _composable _composable.fsdp _functional_collectives _tensor _tensor.experimental
    algorithms algorithms.join device_mesh fsdp
    fsdp.fully_sharded_data_parallel nn tensor tensor._utils tensor.placement_types
"""

# PyTorch's modules that cldiff has no file for, and the modules whose names each offers.
PATHS: dict[str, tuple[str, ...]] = {
    "_C": _MARKS + _UNUSABLE,
    "_C._functorch": _MARKS,
    "_C._nn": (_INTERNALS,),
    "_dynamo": (*_MARKS, _INTERNALS),
    "_dynamo._trace_wrapped_higher_order_op": _UNUSABLE,
    "_dynamo.config": _MARKS,
    "_dynamo.eval_frame": (_INTERNALS,),
    "_inductor": _MARKS,
    "_inductor.config": _MARKS,
    "_tensor": ("ops.tensor",),
    "autograd.anomaly_mode": ("autograd",),
    "autograd.grad_mode": ("autograd",),
    "autograd.graph": _UNUSABLE,
    "autograd.profiler": ("profiler", *_UNUSABLE),
    "cpu": ("everyday.processor",),
    "cpu.amp": ("amp.on_cpu",),
    "cuda.amp": ("amp.on_cuda",),
    "cuda.amp.autocast_mode": ("amp.on_cuda",),
    "cuda.amp.grad_scaler": ("amp.on_cuda",),
    "cuda.memory": ("cuda",),
    "cuda.nvtx": _MARKS,
    "cuda.random": ("cuda",),
    **{f"distributed.{name}": _UNUSABLE for name in _SHARDING_FILES.split()},
    "distributed.constants": ("everyday.backend_names",),
    "distributions.kl": ("distributions",),
    "distributions.relaxed_bernoulli": ("distributions.relaxed",),
    "distributions.relaxed_categorical": ("distributions.relaxed",),
    "distributions.studentT": ("distributions",),
    "fft": _UNUSABLE,
    "functional": ("",),
    "futures": _UNUSABLE,
    "fx": _MARKS + _UNUSABLE,
    "jit.annotations": ("everyday.old_names",),
    "library": ("everyday.library",),
    "mps": ("everyday.absent_devices",),
    "multiprocessing": ("everyday.processes",),
    "nn.attention": _MARKS,
    "nn.attention.flex_attention": (*_UNUSABLE, _INTERNALS),
    "nn.common_types": (_INTERNALS,),
    "nn.modules": ("nn",),
    **{f"nn.modules.{name}": ("nn", _INTERNALS, "nn.hooks") for name in _LAYER_FILES.split()},
    "nn.parallel.data_parallel": ("nn.parallel",),
    "nn.parallel.distributed": ("nn.parallel",),
    "nn.parallel.scatter_gather": _UNUSABLE,
    "nn.utils.clip_grad": ("nn.utils",),
    "nn.utils.convert_parameters": ("nn.utils",),
    "nn.utils.spectral_norm": ("nn.utils.hooked_norms",),
    "nn.utils.weight_norm": ("nn.utils.hooked_norms",),
    "onnx": _MARKS,
    "overrides": _UNUSABLE,
    "random": ("everyday.settings", ""),
    "torch": ("",),
    "types": (_INTERNALS,),
    "utils._python_dispatch": _MARKS,
    "utils.data._utils": ("utils.data",),
    "utils.data._utils.collate": ("utils.data",),
    "utils.data.dataloader": ("utils.data", _INTERNALS, *_UNUSABLE),
    "utils.data.dataset": ("utils.data",),
    "utils.data.sampler": ("utils.data",),
    "utils.flop_counter": _UNUSABLE,
    "utils.hooks": (_INTERNALS,),
    "utils.model_zoo": ("hub",),
    "version": ("everyday.version",),
    "vision.io.image": ("vision.io",),
    "vision.models.mobilenet": ("vision.models.mobilenetv2",),
    "vision.ops.misc": ("vision.ops",),
    "vision.transforms.autoaugment": ("vision.transforms",),
    "vision.transforms.transforms": ("vision.transforms",),
    "vision.transforms.v2": ("vision.transforms",),
    "vision.transforms.v2.functional": ("vision.transforms.functional",),
    "xpu": ("everyday.absent_devices",),
}
# PyTorch gives each class of these packages a module, such as `distributions.one_hot_categorical`.
A_MODULE_FOR_EACH_CLASS = ("distributions", "optim")
