"""Field types that several sections of the configuration use."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "") / os.path.expanduser(path)


File = Annotated[Path, AfterValidator(_beside_the_file)]
