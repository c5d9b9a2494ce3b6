#!/bin/sh
# Comes first on PATH as `cmake` and as `ninja`. A configure run gets the injection and is checked, a build gets its
# risky sources compiled first, and other runs pass through.
tool=${0##*/}
session=${0%/bin/*}
[ -f "$session/helper" ] || session=$TORCHHOOKS_SESSION

real=$TORCHHOOKS_WRAPPED
unset TORCHHOOKS_WRAPPED
if [ -z "$real" ]; then
    # Take the next one after this, so that another wrapper further on cannot lead back here.
    case :$PATH: in *":$session/bin:"*) rest=${PATH##*"$session/bin":} ;; *) rest=$PATH ;; esac
    set -f
    IFS=:
    for folder in $rest; do
        if [ -f "$folder/$tool" ] && [ -x "$folder/$tool" ] && ! [ "$folder/$tool" -ef "$0" ]; then
            real=$folder/$tool
            break
        fi
    done
    unset IFS
fi
[ -n "$real" ] || { echo "$tool: not found on PATH" >&2; exit 127; }

if [ "$tool" != cmake ]; then
    # Only a build in a directory that got the injection is worth starting Python for.
    folder=. previous=
    for argument; do
        case $previous$argument in -C?*) folder=${argument#-C} ;; --version | -t*) exec "$real" "$@" ;; esac
        previous=
        [ "$argument" != -C ] || previous=-C
    done
    [ -n "$TORCHHOOKS_FILES" ] && [ -f "$folder/CMakeFiles/torchhooks/project" ] || exec "$real" "$@"
    exec /bin/sh "$TORCHHOOKS_FILES/in_rounds.sh" "$folder" "$real" "$@"
fi

[ "$1" != --build ] || (cd -- "$2" && pwd -P) 2>/dev/null >> "$session/built"
[ "$1" != --build ] || [ ! -f "$2/build.ninja" ] || printf '%s\0' "$PWD" "$@" 2>/dev/null > "$session/ninja-build"
if [ "$1" = --build ] && [ -n "$TORCHHOOKS_FILES" ] && [ -f "$2/CMakeFiles/torchhooks/project" ]; then
    exec /bin/sh "$TORCHHOOKS_FILES/in_rounds.sh" "$2" "$real" "$@"
fi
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
