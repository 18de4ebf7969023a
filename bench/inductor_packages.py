"""A workload as a package of AOTInductor's, which takes minutes to compile."""

from __future__ import annotations

from pathlib import Path

from bench.workload import Workload, made_once

SETTINGS = {
    "freezing": True,  # Folds batch norms, packs the weights and fuses oneDNN's epilogues.
    "max_autotune": True,  # Times its own matrix products beside the libraries', so compile on an idle machine.
    "cpp.enable_concat_linear": True,
    "cpp.enable_floating_point_contract_flag": "fast",  # Fused multiply-adds, which the other engines use too.
}


def compile_package(work: Workload, path: Path, autocast: bool) -> None:
    import torch._inductor

    inputs, shapes = work.inputs, torch.export.ShapesCollection()
    for tensor, axes in zip(inputs, work.free_axes, strict=True):
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    # With gradients, freezing is skipped.
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        program = torch.export.export(work.module(), inputs, dynamic_shapes=shapes)
        settings = {**SETTINGS, "cpp.threads": work.threads}
        torch._inductor.aoti_compile_and_package(program, package_path=str(path), inductor_configs=settings)


def package_file(work: Workload, autocast: bool = False) -> Path:
    """The number of threads is compiled in. A failure is kept too, since it can take as long as a success."""
    path = work.file(f"_t{work.threads}{'_autocast' if autocast else ''}.inductor.pt2")
    failure = path.with_suffix(".failed")
    if failure.exists():
        raise RuntimeError(f"delete {failure.name} in the cache to try again: {failure.read_text()}")
    try:
        return made_once(path, lambda partial: compile_package(work, partial, autocast))
    except Exception as error:
        failure.write_text(str(error).strip())
        raise
