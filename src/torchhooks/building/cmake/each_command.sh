# Runs one compile or link command. It records a failure, and tries again with fewer jobs if memory ran out.
session=$TORCHHOOKS_SESSION
case $1 in *=*) set -- env "$@" ;; esac
[ -f "$session/helper" ] || exec "$@"

note() { echo "$1 $$" 2>&- >> "$session/jobs" || :; }

if [ -s "$session/most-jobs" ]; then /bin/sh "$session/queue" wait $$ || exit; else note start; fi
for _ in 1 2 3 4 5 6 7 8 9 10; do
    { said=$("$@" 2>&1 >&3 3>&-); } 3>&1
    status=$?
    [ $status != 0 ] && [ -f "$session/may-retry" ] || break
    case $status:$said in
        137:* | *Killed* | *"signal 9"* | *[Mm]emory*)
            printf '%s\n' "$said" | /bin/sh "$session/queue" retry $$ $status || break ;;
        *) break ;;
    esac
done
note end
[ -z "$said" ] || printf '%s\n' "$said" >&2
if [ $status != 0 ]; then
    { cat /proc/$$/environ > "$session/failed/$$.environment" && printf '%s\0' "$PWD" "$said" "$@" > "$session/failed/$$"; } 2>&-
fi
exit $status
