"""Compiles recorded GPU launches for each chip. A process of its own: Triton cannot compile once it
has been imported to interpret."""

import importlib
import json
import pickle
import sys
from pathlib import Path

from covey.kernels._gpu.launch import Variant, build, scratch_pointers

if __name__ == "__main__":
    for (module, name), *rest in pickle.loads(Path(sys.argv[1]).read_bytes()):
        variant = Variant(getattr(importlib.import_module(module), name), *rest)
        compiled = build(variant, int(sys.argv[2]))
        ptx = compiled.asm["ptx"]
        facts = {
            "kernel": name,
            "tile": getattr(dict(variant.constants).get("TILE"), "_asdict", dict)(),
            "shared": compiled.metadata.shared,
            "scratch_pointers": scratch_pointers(variant, compiled),
            "scratch_bytes": compiled.metadata.global_scratch_size,
            "tensor_cores": "mma" in ptx,
            "fused": "fma.rn.f64" in ptx,
            "cubin": len(compiled.asm["cubin"]),
        }
        print(json.dumps(facts))
