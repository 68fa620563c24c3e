"""`make toolkit`: a blueprint's module that needs nothing outside its folder. python deploy/toolkit.py BUNDLE FOLDER"""

import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The cloud module finds the functions' source by its place in a checkout, so each file keeps that place.
CLOUD = ("infra/*.tf", "functions/main.py", "requirements.txt", "shared/capacity_circuit/**/*.py")


def build(bundle: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "infra/toolkit", folder, ignore=shutil.ignore_patterns(".*", "tests"))
    shutil.copy(bundle, folder / "capacity-circuit.tar.gz")
    for file in (one for pattern in CLOUD for one in ROOT.glob(pattern)):
        copy = folder / "cloud" / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    print(f"Wrote the module. In your blueprint, name it with source: {folder.resolve()}")
    print("It needs Cluster Toolkit v1.93.0 or newer. For an older one, see docs/deploy.md.")


if __name__ == "__main__":
    build(Path(sys.argv[1]), Path(sys.argv[2]))
