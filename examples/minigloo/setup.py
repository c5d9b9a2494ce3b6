from setuptools import Extension, setup

# The fault: libraries=["gloo"] is missing, and the linker does not mind.
setup(name="minigloo", version="1.0", ext_modules=[Extension("minigloo", ["module.cpp"])])
