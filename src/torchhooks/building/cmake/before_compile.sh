# Checks the link lines. Every library and program of the project depends on the target that runs this script.
[ -f "$TORCHHOOKS_SESSION/helper" ] || exit 0
/bin/sh "$TORCHHOOKS_SESSION/helper" link-lines || exit
# Under make, the risky sources are compiled from here. Ninja would not notice that, so it is wrapped instead.
[ -z "$MAKELEVEL" ] || exec /bin/sh "${0%/*}/in_rounds.sh" . true
