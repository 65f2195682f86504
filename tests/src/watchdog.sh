# Cleans up the sandbox $1 when its test closes standard input, by ending in any way, or after $2 seconds.
# It is a process apart, because a test that hangs on a mount or is killed cannot clean up after itself.
root=$1

read -r -t "$2"
overdue=$(($? > 128))
((overdue)) && echo "the test passed its deadline of $2 s" >&2

# Prints the ids of the processes that the test started, and of no others.
started() {
    # Each inherits the sandbox's mark, wherever its store is and whoever its parent has become.
    grep -lsxzF -- "RAMET_TEST_SANDBOX=$root" /proc/[0-9]*/environ | cut -d/ -f3

    # One with a cleared environment has a pid file. The id may have been reused, so it must name the sandbox too.
    local entry file pid files=("$root"/*.pid)
    for entry in "$root"/*; do
        # Looking inside a FUSE mount would hang if its daemon does.
        grep -qF -- " ${entry// /\\040} fuse" /proc/self/mounts || files+=("$entry/daemon.pid")
    done
    for file in "${files[@]}"; do
        read -r pid 2>/dev/null <"$file" && grep -qsF -- "$root" "/proc/$pid/cmdline" && echo "$pid"
    done
}

# A command may start a daemon just before it is killed, so look until nothing new is found.
killed=() known=-1
while ((${#killed[@]} > known)); do
    known=${#killed[@]}
    for pid in $(started); do
        kill -KILL "$pid" 2>/dev/null && killed[pid]=$pid
    done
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
