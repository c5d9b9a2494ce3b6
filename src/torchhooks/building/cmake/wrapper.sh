#!/bin/sh
# Comes first on PATH as `cmake`. A configure run gets the injection and is checked; other runs pass through.
session=${0%/bin/cmake}
[ -f "$session/helper" ] || session=$TORCHHOOKS_SESSION

real=$TORCHHOOKS_CMAKE
unset TORCHHOOKS_CMAKE
if [ -z "$real" ]; then
    # Take the next cmake after this one, so that another wrapper further on cannot lead back here.
    case :$PATH: in *":$session/bin:"*) rest=${PATH##*"$session/bin":} ;; *) rest=$PATH ;; esac
    set -f
    IFS=:
    for folder in $rest; do
        if [ -f "$folder/cmake" ] && [ -x "$folder/cmake" ] && ! [ "$folder/cmake" -ef "$0" ]; then
            real=$folder/cmake
            break
        fi
    done
    unset IFS
fi
[ -n "$real" ] || { echo "cmake: not found on PATH" >&2; exit 127; }

[ "$1" != --build ] || (cd -- "$2" && pwd -P) 2>/dev/null >> "$session/built"
[ "$1" != --build ] || [ ! -f "$2/build.ninja" ] || printf '%s\0' "$PWD" "$@" 2>/dev/null > "$session/ninja-build"
[ $# -gt 0 ] || exec "$real"
for argument; do
    case $argument in
        --build | --install | --open | --workflow | --find-package | --list-presets* | --system-information | \
        --version* | -version | --help* | -help | -h | -E | -P | -N | --print-config-dir)
            exec "$real" "$@" ;;
    esac
done

# The toolchain file is needed only when this wrapper is bypassed, so restore the site's own.
if [ "$CMAKE_TOOLCHAIN_FILE" = "$TORCHHOOKS_FILES/toolchain.cmake" ]; then
    CMAKE_TOOLCHAIN_FILE=$TORCHHOOKS_SITE_TOOLCHAIN
    [ -n "$CMAKE_TOOLCHAIN_FILE" ] || unset CMAKE_TOOLCHAIN_FILE
fi
"$real" "$@" -C "$TORCHHOOKS_FILES/preload.cmake" || exit
exec /bin/sh "$session/helper" configure "$real"
