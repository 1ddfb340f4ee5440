"""Development tasks: ``nox -s tests``, ``lint``, ``bench`` or ``gpu``."""

import os

import nox

nox.options.sessions = ["tests", "lint"]


@nox.session(python=["3.14", "3.15"])
def tests(session):
    """Run the suite. Arguments after ``--`` go to pytest."""
    session.install("-e", ".[test]")
    session.run(
        "pytest", "-n", "auto", "--dist", "loadfile", "--no-loadscope-reorder", *session.posargs
    )


@nox.session
def lint(session):
    """Check style, types and the import layers."""
    session.install("-e", ".[lint]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy", "src")
    session.run("lint-imports")


@nox.session
def bench(session):
    """Time covey beside its peers. Run nothing else meanwhile."""
    session.install(".[bench]")
    session.run("pytest", "benchmarks", *session.posargs)


@nox.session
def gpu(session):
    """Run the suite and benchmarks on a GPU; fail without one. COVEY_CUDA=13 picks CUDA 13."""
    session.install("-e", f".[test,cuda{os.environ.get('COVEY_CUDA', '12')}]")
    session.run("python", "benchmarks/gpu.py", *session.posargs)
