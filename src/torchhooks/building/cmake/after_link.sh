# Runs a link command, then checks the shared library that it made.
case $1 in *=*) env "$@" ;; *) "$@" ;; esac || exit
[ -f "$TORCHHOOKS_SESSION/family-words" ] || exit 0
read -r started _ < /proc/uptime

output=
previous=
for argument; do
    [ "$previous" != -o ] || output=$argument
    previous=$argument
done
[ -f "$output" ] || exit 0

# Starting Python costs more than most links, so readelf first rules out libraries that need no known family.
# (nm would load its plugins each time.)
# A family's own libraries are skipped: they may leave each other's symbols to the final link.
words=
set -f
while read -r family_words globs; do
    for glob in $globs; do
        case ${output##*/} in $glob) family_words= ;; esac
    done
    words=$words${family_words:+|$family_words}
done < "$TORCHHOOKS_SESSION/family-words"
{ readelf -W --dyn-syms -- "$output" 2>/dev/null || echo unread; } |
    LC_ALL=C grep -qE "^unread| UND (${words#|})"
status=$?
read -r now _ < /proc/uptime
echo "after-link $started $now" 2>&- >> "$TORCHHOOKS_SESSION/times"
[ $status = 0 ] || exit 0
exec /bin/sh "$TORCHHOOKS_SESSION/helper" after-link "$output" "$@"
