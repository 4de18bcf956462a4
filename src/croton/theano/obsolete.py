"""Theano's flags that no longer matter, with the value that reading one gives, and why it can go."""

from __future__ import annotations

import os
from typing import NamedTuple, TypeAlias

from croton.config import config

_Default: TypeAlias = str | int | None


class Obsolete(NamedTuple):
    default: _Default
    reason: str


def _all(default: _Default, names: str) -> dict[str, _Default]:
    return dict.fromkeys(names.split(), default)


_BY_REASON: dict[str, dict[str, _Default]] = {
    "Buffers are planned when a function is compiled, and reused from call to call.": {
        "allow_gc": True, "scan.allow_gc": False, "scan.allow_output_prealloc": True, "vm.lazy": None,
    },
    "A function is one native routine, so nothing is left to link.": {"linker": "cvm"},
    "Croton takes GPU memory as it needs it.": _all(0, "lib.cnmem gpuarray.preallocate"),
    "Croton finds BLAS and LAPACK through SciPy.": {"blas.ldflags": "", "blas.check_openmp": True},
    "Croton has its own vector exp, log and tanh.": {"lib.amdlibm": False, "lib.amblibm": False},
    "Croton runs no C or CUDA compiler.": {
        **_all("", "cxx gcc.cxxflags nvcc.flags nvcc.compiler_bindir cuda.root cuda.include_path compiledir_format"),
        **_all(False, "nvcc.fastmath nocleanup cmodule.warn_no_version cmodule.remove_gxx_opt cmodule.debug "
                      "cmodule.compilation_warning cmodule.preload_cache cache_optimizations"),
        "cmodule.age_thresh_use": 0, "gpuarray.cache_path": "",
    },
    "Croton's cache needs no lock, and processes share it. base_compiledir moves it.": {
        "compiledir": os.fspath(config.base_compiledir), "compile.wait": 5, "compile.timeout": 120,
    },
    "Croton uses neither cuDNN nor MAGMA.": {
        **_all("", "dnn.conv.algo_fwd dnn.conv.algo_bwd dnn.conv.algo_bwd_data dnn.conv.algo_bwd_filter "
                   "dnn.conv.precision dnn.conv.workmem dnn.conv.workmem_bwd dnn.base_path dnn.include_path "
                   "dnn.library_path dnn.bin_path magma.include_path magma.library_path ctc.root"),
        "dnn.enabled": "False", "magma.enabled": False,
    },
    "The flag device alone says where work runs.": {
        **_all(False, "force_device print_active_device gpuarray.sync gpuarray.single_stream gpuelemwise.sync "
                      "experimental.unpickle_gpu_on_cpu enable_initial_driver_test cuda.enabled"),
        **_all("", "init_gpu_device contexts gpuarray.sched"), "assert_no_cpu_op": "ignore",
    },
    "Croton uses threads where they help. The flag threads limits them.": {
        "openmp": False, "openmp_elemwise_minsize": 200000,
    },
    "Croton's passes are fixed. mode=FAST_COMPILE runs fewer, and dump=true prints each.": {
        **_all("", "optimizer_excluding optimizer_including optimizer_requiring metaopt.optimizer_excluding "
                   "metaopt.optimizer_including metaopt.verbose optdb.position_cutoff optdb.max_use_ratio "
                   "tensor.insert_inplace_optimizer_validate_nb"),
        **_all(True, "tensor.local_elemwise_fusion gpu.local_elemwise_fusion experimental.local_alloc_elemwise "
                     "experimental.local_alloc_elemwise_assert unpickle_function pickle_test_value"),
        **_all(False, "optimizer_verbose reoptimize_unpickled_function scan.debug"),
        **_all("warn", "on_opt_error on_shape_error"), **_all("off", "compute_test_value_opt check_stack_trace"),
        "cycle_detection": "regular",
    },
    "Every error names the line, the variables and their shapes.": {
        "exception_verbosity": "low", "traceback.limit": 8, "traceback.compile_limit": 0, "check_input": True,
        "print_test_value": False, "conv.assert_shape": False,
    },
    "Results on the CPU are the same from run to run.": {"deterministic": "default"},
    "Croton has one set of rules for dtypes and arithmetic: Theano's defaults.": {
        "cast_policy": "custom", "int_division": "int", "tensor.cmp_sloppy": 0, "numpy.seterr_all": "ignore",
        **_all("None", "numpy.seterr_divide numpy.seterr_over numpy.seterr_under numpy.seterr_invalid"),
    },
    "It warned of a fault in an old version of Theano.": {
        **_all(False, "warn.argmax_pushdown_bug warn.gpusum_01_011_0111_bug warn.sum_sum_bug warn.round "
                      "warn.sum_div_dimshuffle_bug warn.subtensor_merge_bug warn.gpu_set_subtensor1 warn.vm_gc_bug "
                      "warn.signal_conv2d_interface warn.reduce_join warn.inc_set_subtensor1 warn.inc_subtensor1_opt "
                      "warn.identify_1pexp_bug"),
        "warn.ignore_bug_before": "all",
    },
    "Every profile covers compiling and each step. `croton profile` chooses the report.": {
        **_all(False, "profile_optimizer print_global_stats profiling.min_peak_memory profiling.debugprint "
                      "profiling.ignore_first_call"),
        **_all(20, "profiling.n_apply profiling.n_ops"), "profiling.time_thunks": True,
        "profiling.output_line_width": 512, "profiling.min_memory_size": 1024, "profiling.destination": "stderr",
    },
    "NanGuardMode and DebugMode have no settings.": {
        **_all(True, "NanGuardMode.nan_is_error NanGuardMode.inf_is_error NanGuardMode.big_is_error DebugMode.check_c "
                     "DebugMode.check_py DebugMode.check_finite DebugMode.warn_input_not_reused"),
        **_all("", "DebugMode.patience DebugMode.check_strides DebugMode.check_preallocated_output "
                   "DebugMode.check_preallocated_output_ndim"),
        "NanGuardMode.action": "raise",
    },
    "It seeded Theano's own tests.": {"unittests.rseed": 666},
}  # fmt: skip

OBSOLETE = {name: Obsolete(default, why) for why, flags in _BY_REASON.items() for name, default in flags.items()}
