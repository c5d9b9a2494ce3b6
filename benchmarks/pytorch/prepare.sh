#!/bin/bash
# Runs in a new Debian 13 root. It installs what PyTorch needs, and lays out a site below /site.
set -euo pipefail

echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/benchmark
grep -q ^deb-src /etc/apt/sources.list || sed -i 'p; s/^deb /deb-src /' /etc/apt/sources.list
apt-get update -qq
apt-get build-dep -y -qq --no-install-recommends pytorch
apt-get install -y -qq --no-install-recommends clang lld libomp-dev ccache pkg-config lmod python3-venv \
    libopenblas-dev libpng-dev libjpeg-dev

# PyTorch takes a libgloo_cuda for libgloo wherever it finds one. This is the fault that the hooks must cure.
echo 'namespace gloo { void cudaAllreduce() {} }' | g++ -xc++ - -shared -fPIC -o /usr/lib/libgloo_cuda.so

mkdir -p /site/{sources,tmp,system/Clang/bin,system/OpenBLAS,modules/all/{Clang,Python,OpenBLAS}}
cd /site/sources
apt-get source -qq --download-only pytorch pytorch-vision pytorch-audio
rm -rf pytorch-2.6.0
dpkg-source -x pytorch_2.6.0*.dsc pytorch-2.6.0
(
    cd pytorch-2.6.0
    # Debian renames the version, and drops $ORIGIN because it moves the libraries to /usr/lib. A site does neither.
    cp .pc/2000-version.patch/tools/generate_torch_version.py tools/
    sed -i 's/^set(CMAKE_INSTALL_RPATH "")/set(CMAKE_INSTALL_RPATH "$ORIGIN")/' cmake/Dependencies.cmake
    cp -r /usr/src/googletest third_party/
    cd torch/csrc/jit/serialization
    flatc --cpp --gen-mutable --scoped-enums mobile_bytecode.fbs
)
tar cf pytorch-2.6.0.tar --remove-files pytorch-2.6.0

# Without optimisation the build fits two cores. With ccache, an interrupted build goes on where it was.
cat >/etc/ccache.conf <<'END'
cache_dir = /site/ccache
max_size = 20G
depend_mode = true
sloppiness = pch_defines, time_macros, include_file_mtime, include_file_ctime
END
for compiler in clang clang++; do
    printf '#!/bin/sh\nexec ccache /usr/bin/%s "$@" -O0 -g0 -w -Xclang -fno-pch-timestamp\n' $compiler \
        >/site/system/Clang/bin/$compiler
    chmod +x /site/system/Clang/bin/$compiler
done
cat >/site/system/Clang/pytorch.cmake <<'END'
# Otherwise PyTorch links GCC's OpenMP runtime, which cannot serve clang's objects.
set(OpenMP_libomp_LIBRARY /usr/lib/llvm-19/lib/libomp.so CACHE FILEPATH "")
# Each kernel is compiled once, and not again for each instruction set.
foreach(attempt 1 2 3)
  set(CXX_HAS_AVX2_${attempt} 0 CACHE INTERNAL "")
  set(CXX_HAS_AVX512_${attempt} 0 CACHE INTERNAL "")
endforeach()
END

python3 -m venv /site/system/Python
/site/system/Python/bin/pip install -q 'setuptools<80' wheel 'numpy==2.2.*' pyyaml requests filelock typing-extensions \
    sympy==1.13.1 networkx jinja2 fsspec pillow packaging 'pytest<8' 'pytest-rerunfailures<15' pytest-flakefinder \
    pytest-xdist expecttest hypothesis psutil unittest-xml-reporting
python3 -m venv /site/system/EasyBuild
/site/system/EasyBuild/bin/pip install -q easybuild-framework==5.4.1 easybuild-easyblocks==5.4.1 setuptools

for module in Clang/19 Python/3.13 OpenBLAS/0.3; do
    name=${module%/*}
    {
        echo "setenv(\"EBROOT${name^^}\", \"/site/system/$name\")"
        echo "setenv(\"EBVERSION${name^^}\", \"${module#*/}\")"
        [ ! -d "/site/system/$name/bin" ] || echo "prepend_path(\"PATH\", \"/site/system/$name/bin\")"
    } >"/site/modules/all/$module.lua"
done
