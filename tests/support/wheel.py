"""The wheel, built and installed apart from the checkout."""

import subprocess
import sys
import sysconfig
import venv


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheel(source, folder):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=source)
    [built] = folder.glob("*.whl")
    return built


def install_wheel(wheel, folder):
    """Into a new environment. Returns its folder of programs."""
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel)
    # Dependencies are borrowed. Their folder's own .pth files, one of which names the checkout, are not read.
    [packages] = folder.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"
