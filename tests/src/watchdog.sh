# Cleans up the sandbox $1 when its test closes standard input, by ending in any way, or after $2 seconds.
# It is a process apart, because a test that hangs on a mount or is killed cannot clean up after itself.
root=$1

read -r -t "$2"
overdue=$(($? > 128))
((overdue)) && echo "the test passed its deadline of $2 s" >&2

# A pid may have been reused: only a process that names this sandbox is ours.
files=("$root"/*.pid)
for entry in "$root"/*; do
    # Looking inside a mount would hang if its daemon does.
    grep -qF -- " ${entry// /\\040} " /proc/self/mounts || files+=("$entry/daemon.pid")
done
for file in "${files[@]}"; do
    read -r pid 2>/dev/null <"$file" || continue
    grep -qsF -- "$root" "/proc/$pid/cmdline" && kill -KILL "$pid" && killed+=("$pid")
done

awk -v root="$root/" 'index($2, root) == 1 { print $2 }' /proc/self/mounts | sort -r | while read -r escaped; do
    path=$(printf '%b' "${escaped//\\/\\0}")
    umount --force --lazy --no-canonicalize "$path" 2>/dev/null || fusermount3 -uz "$path"
done

((overdue)) && kill -KILL "$PPID"
for pid in "${killed[@]}"; do
    for _ in {1..200}; do
        grep -qs . "/proc/$pid/cmdline" || break
        sleep 0.01
    done
done
rm -rf --one-file-system "$root" 2>/dev/null || { chmod -R u+rwx "$root" && rm -rf --one-file-system "$root"; }
