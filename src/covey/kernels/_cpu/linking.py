"""Numba's compiler, less the work that these kernels gain nothing from.

Numba optimises each function and makes machine code of it, and does both again within every
function that calls it. A helper is never run by itself, so only its kernel's turn is needed. Its
first, lighter optimisation stays: without it, kernels lose up to a quarter of their speed.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# These are for closures, `with`, `literally`, array expressions and Numba's own inlining.
_UNUSED_PASSES = {
    *("WithLifting", "InlineClosureLikes", "MakeFunctionToJitFunction", "InlineInlinables"),
    *("FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass"),
    "NopythonRewrites",
}


class _ForKernel(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        # What unpacks Python's arguments is long, but only calls Python's own functions.
        for function in module.functions if module.name == "wrapper" else ():
            if function.blocks:
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)


class _NoEngine:
    def set_env(self, *_: Any) -> None:
        """There is no machine code to tell where its Python environment is."""


class _ForHelper(_ForKernel):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return _NoEngine() if self._finalized else self._codegen


class KernelCompiler(Compiler):
    _library = _ForKernel

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [p for p in pipeline.passes if p[0].__name__ not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self._library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(KernelCompiler):
    _library = _ForHelper
