# in_rounds.sh FOLDER COMMAND...: runs a build with its risky sources first.
# The helper plans one round at a time, as shell code. Where it plans nothing, the command runs as it is.
folder=$1
shift
plan=$TORCHHOOKS_SESSION/round-$$
status=none
while [ -f "$TORCHHOOKS_SESSION/helper" ]; do
    /bin/sh "$TORCHHOOKS_SESSION/helper" compile-first "$plan" "$status" "$folder" "$@" || exit
    [ -s "$plan" ] || break
    . "$plan"
    status=$?
    : > "$plan"
done
exec "$@"
