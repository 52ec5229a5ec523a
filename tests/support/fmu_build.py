"""Builds `fmu_pacer.c` into a co-simulation unit."""

import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import fmpy
import pytest

SOURCE = Path(__file__).with_name("fmu_pacer.c")
# By value reference: name, causality, and whether it is a boolean
VARIABLES = [
    ("ventricle_sense", "input", True),
    ("ventricle_pace", "output", True),
    ("escape_ms", "parameter", False),
    ("refractory_ms", "parameter", False),
    ("ventricle_signal", "input", False),
    ("ventricle_current", "output", False),
    ("gain", "parameter", False),
]


def compile_library(directory, version):
    if not shutil.which("cc"):
        pytest.skip("building an FMU needs cc")
    header = Path(fmpy.__file__).with_name("c-code") / f"fmi{version}Functions.h"
    names = set(re.findall(rf"#define (fmi{version}\w+) +fmi\dFullName", header.read_text()))
    stubs, library = directory / "stubs.c", directory / f"pacer{version}.so"
    stubs.write_text("".join(f"__attribute__((weak)) int {n}() {{return 3;}}\n" for n in names))
    command = ["cc", "-shared", "-fPIC", f"-DFMI={version}", SOURCE, stubs, "-o", library]
    subprocess.run(command, check=True)
    return library


def describe_variable(version, index, name, causality, is_boolean):
    variability = "fixed" if causality == "parameter" else "discrete"
    attributes = (
        f'name="{name}" valueReference="{index}" causality="{causality}" '
        f'variability="{variability}"'
    )
    start = "" if causality == "output" else ' start="0"'
    if version == 3:
        return f"<{'Boolean' if is_boolean else 'Float64'} {attributes}{start}/>"
    kind = "Boolean" if is_boolean else "Real"
    return f"<ScalarVariable {attributes}><{kind}{start}/></ScalarVariable>"


def write_fmu(path, library, version, can_roll_back=True, names=None, kind="CoSimulation"):
    """Pack `library`. `names` renames variables, and None as `library` leaves the binary out."""
    variables = "".join(
        describe_variable(version, index, (names or {}).get(name, name), *rest)
        for index, (name, *rest) in enumerate(VARIABLES)
    )
    token, state = ("guid", "state") if version == 2 else ("instantiationToken", "State")
    description = (
        f'<fmiModelDescription fmiVersion="{version}.0" modelName="pacer" {token}="0">'
        f'<{kind} modelIdentifier="pacer" canGetAndSetFMU{state}="{str(can_roll_back).lower()}"/>'
        f"<ModelVariables>{variables}</ModelVariables><ModelStructure/></fmiModelDescription>"
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("modelDescription.xml", description)
        if library:
            platform = fmpy.platform if version == 2 else fmpy.platform_tuple
            archive.write(library, f"binaries/{platform}/pacer{fmpy.sharedLibraryExtension}")
    return path
