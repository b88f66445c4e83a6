# Prints the switches between VMPLs that each operation takes.
# $1 is the simulator's MSR that counts them, and $2 has Linux audit each mkdir.
set -e
counter=$1 before=0
row() {
  now=$(dd if=/dev/cpu/0/msr bs=8 count=1 skip="$counter" iflag=skip_bytes status=none | od -An -tu8)
  echo "| $1 | $((now - before)) |"
  before=$now
}
enclave() { pageblind run --quiet --platform kernel --defence none -- "$@"; }
# Each block is a read and a write.
copy() { "$@" if=/dev/zero of=/dev/null bs=1 status=none; }

row boot
copy dd count=1000
row "2,000 calls outside an enclave"
copy enclave busybox dd count=0
row "an enclave's start and end"
copy enclave busybox dd count=1000
row "the same with 2,000 calls"
for state in 0 1; do echo $state >/sys/devices/system/cpu/cpu1/online; done
row "a CPU going offline and back"
cd "$TMPDIR"
"$2"
row "setting an audit rule"
seq 100 | xargs mkdir
row "100 audited calls"
