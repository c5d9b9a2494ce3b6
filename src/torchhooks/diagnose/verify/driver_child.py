"""The program that asks NVIDIA's driver to load fatbins. It needs only the standard library.

Standard input has the GPU's index and, for each file, where its fatbins are. Each line of output has one file's
path and the driver's status for each fatbin.
"""

from __future__ import annotations

import ctypes
import json
import sys


def main() -> None:
    index, files = json.load(sys.stdin)
    driver = ctypes.CDLL("libcuda.so.1")
    device, context, module = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), index)
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        or driver.cuCtxSetCurrent(context)
    )
    if status:
        sys.exit(f"the driver does not start: error {status}")
    for path, spans in files.items():
        statuses = []
        with open(path, "rb") as file:
            for offset, size in spans:
                file.seek(offset)
                statuses.append(driver.cuModuleLoadData(ctypes.byref(module), file.read(size)))
                if statuses[-1] == 0:
                    driver.cuModuleUnload(module)
        print(json.dumps([path, statuses]), flush=True)


if __name__ == "__main__":
    main()
