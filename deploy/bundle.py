"""`make bundle`: one file that installs with no network. python deploy/bundle.py FILE [ARCHITECTURE]"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
GLIBC = range(17, 29)  # Rocky 8 has 2.28.


def pip(*arguments: str | Path) -> None:
    subprocess.run(
        [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments], check=True
    )


def build(file: Path, architecture: str = "x86_64") -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = shutil.copytree(
            ROOT / "deploy", Path(folder, "files"), ignore=shutil.ignore_patterns("*.py", "__*")
        )
        wheels, pins = files / "wheels", ("--constraint", ROOT / "requirements-dev.txt")
        # ClusterShell may be published only as source.
        pip("wheel", "--no-deps", "--wheel-dir", wheels, *pins, ROOT, "ClusterShell", "pip")
        (ours,) = wheels.glob("capacity_circuit-*.whl")
        tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in GLIBC)]
        platforms = [f"--platform={tag}_{architecture}" for tag in tags]
        for version in PYTHONS:
            target = (f"--python-version={version}", *platforms, "--only-binary=:all:")
            pip("download", "--dest", wheels, "--find-links", wheels, *target, *pins, f"{ours}[gcp]")
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(".part")
        with tarfile.open(unfinished, "w:gz", compresslevel=1) as bundle:
            for path in sorted(files.iterdir()):
                bundle.add(path, path.name, filter=_as_root)
        unfinished.replace(file)
    print(f"Wrote {file}, {file.stat().st_size / 1e6:.0f} MB")


def _as_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "root", "root"
    return member


if __name__ == "__main__":
    build(Path(sys.argv[1]), *sys.argv[2:])
