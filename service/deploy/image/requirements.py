"""Print what an image needs, so that it can be installed before the source is copied."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
(runtime,) = (line for line in Path("constraints.txt").read_text().splitlines() if line.startswith("onnxruntime=="))
needs = {
    "server": project["dependencies"],
    "trainer": project["dependencies"] + project["optional-dependencies"]["train"],
    "gpu": [runtime.replace("==", "-gpu[cuda,cudnn]==")],
}
print(*needs[sys.argv[1]], sep="\n")
