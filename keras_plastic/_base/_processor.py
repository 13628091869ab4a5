"""What Linux says of the processor."""

import functools
from pathlib import Path


@functools.cache
def processor() -> dict[str, str]:
    """The first core's entry in /proc/cpuinfo; empty on other systems."""
    try:
        lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def lacks_bfloat16() -> bool:
    """False where that is not known."""
    flags = (processor().get("flags") or processor().get("Features", "")).split()  # x86, Arm
    return bool(flags) and not {"avx512_bf16", "amx_bf16", "bf16"} & set(flags)
