# For each operation it prints a name, how many there were, their switches between VMPLs, and their
# microseconds. Without the monitor, programs run natively in the place of enclaves.
# $1 is the simulator's MSR that counts switches, $2 has Linux audit each mkdir, and $3 is a cache.
set -e
counter=$1 auditor=$2
switches() { dd if=/dev/cpu/0/msr bs=8 count=1 skip="$counter" iflag=skip_bytes status=none | od -An -tu8; }
[ -e /dev/pageblind ] || switches() { echo 0; }
echo "Linux's boot|1|$(($(switches)))|0"
cd "$TMPDIR"
cp -r "$3" cache

# The first run has the emulator translate, and Linux read the files.
measure() {
  "$@" >/dev/null
  local before=$(switches) start=${EPOCHREALTIME/./}
  "$@" >/dev/null
  time=$((${EPOCHREALTIME/./} - start)) count=$(($(switches) - before))
}
row() { measure "${@:3}" && echo "$1|$2|$count|$time"; }

# Each block is a read and a write. The start of the program is taken off.
# Without the monitor it takes many more calls to rise above the noise of that.
calls() {
  local more=1
  [ -e /dev/pageblind ] || more=$((1000000 / $2))
  measure "${@:3}" busybox dd if=/dev/zero of=/dev/null bs=1 status=none count=0
  local idle_count=$count idle_time=$time
  measure "${@:3}" busybox dd if=/dev/zero of=/dev/null bs=1 status=none count=$((more * $2 / 2))
  echo "$1|$2|$((count - idle_count))|$(((time - idle_time) / more))"
}

head -c 4M /dev/urandom >noise
inserts="CREATE TABLE t(n, text); WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s LIMIT 100000)
  INSERT INTO t SELECT random(), hex(randomblob(16)) FROM s; DROP TABLE t"
programs() {
  row "gzip of 4 MiB, $1" 1 "${@:2}" gzip -c noise
  row "SQLite's 100,000 inserts, $1" 1 "${@:2}" sqlite3 db "$inserts"
}
calls "a system call, no service" 100000 env
programs "no service" env

enclave=(env)
[ ! -e /dev/pageblind ] || enclave=(pageblind run -q --platform kernel --cache-dir cache --defence none --)
row "an enclave's start and end" 1 "${enclave[@]}" busybox true
# On one CPU, no proxy can watch the Highway while the enclave runs.
calls "a forwarded call, by the Highway" 20000 "${enclave[@]}"
calls "a forwarded call, without it" 1000 taskset -c 0 "${enclave[@]}"
programs "in an enclave" "${enclave[@]}"
programs "the same without the Highway" taskset -c 0 "${enclave[@]}"

mkdir tree && (cd tree && seq 50 | xargs mkdir && for name in *; do echo "$name" >"$name/file"; done)
"$auditor"
folders() { mkdir "$((++round))" && mkdir "$round"/{2..200}; }
# Coreutils would call mkdirat.
copy() { busybox cp -r tree "$((++round))"; }
round=0
row "an audited mkdir" 200 folders
row "cp of 50 folders, audited" 1 copy
