"""Print a pin at the lower limit of each requirement in pyproject.toml, for the package and the named extras."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in sys.argv[1:]]
for requirements in (project["dependencies"], *extras):
    for requirement in requirements:
        if not (floor := re.match(r"([\w\[\]-]+)>=([\d.]+)", requirement)):
            sys.exit(f"{requirement} states no lower limit.")
        print(f"{floor[1]}=={floor[2]}")
