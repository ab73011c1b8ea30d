# Runs as root in the guest. /share has both releases, their wheels, and the commands that the docs give.
set -Eeuo pipefail
export HOME=/root PIP_NO_INDEX=1 PIP_FIND_LINKS=/share/wheels
trap 'echo "Failed at line $LINENO: $BASH_COMMAND"; condor_q -allusers -af:j JobStatus RequestMemory RequestDisk HoldReason;
      journalctl -u autorelease -n 20 --no-pager' ERR

step() { echo "== $SECONDS s: $*"; }
await() {
    local until=$((SECONDS + 300))
    while ((SECONDS < until)); do
        eval "$1" >/dev/null 2>&1 && return
        sleep 3
    done
    echo "Waited in vain for: $1"
    false
}
is() { [ "$1" = "$2" ] || { echo "Expected '$2', and got '$1'."; false; }; }
queued() { condor_q -allusers "$1" -af "${@:2}"; }
finished() { condor_history "$1" -af "${@:2}"; }
submit() { printf '%s\n' "$@" queue | runuser -l alice -c "condor_submit -terse"; }

is "$(stat -f -c %T /sys/fs/cgroup)" cgroup2fs
await 'condor_status -af Name | grep slot && condor_q -allusers'
cp -r /share/old /share/new /root/
install -m 755 /root/new/testpool/hog.py /usr/local/bin/hog
printf '#!/bin/sh\nhead -c 400M /dev/zero >big && sync && [ "$1" -gt 500000 ] || sleep 300\nrm big\n' >/usr/local/bin/fill
chmod 755 /usr/local/bin/fill
submit executable=/usr/local/bin/hog 'arguments=/dev/null 0 300:1' request_memory=128 request_disk=300MB
submit executable=/usr/local/bin/fill 'arguments=$$([RequestDisk])' request_memory=512 request_disk=250MB should_transfer_files=yes

step "Release 0.2.0, installed as its docs say, raises the job once from its timer"
cd /root/old
bash -e /share/install.sh
printf 'min_memory = "128 MB"\nmax_retries = 1\n' | tee /root/policy-before >/etc/autorelease/policy.toml
await '[ "$(queued 1.0 HoldReasonCode HoldReasonSubCode)" = "34 102" ]'
bash -e /share/enable.sh
await '[ "$(queued 1.0 RequestMemory Autorelease.Retry)" = "256 1" ]'

step "The upgrade keeps the policy, and the timer goes on"
cd /root/new
bash -e /share/install.sh
cmp /root/policy-before /etc/autorelease/policy.toml
is "$(autorelease --version)" "autorelease, version $(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)"
is "$(systemctl is-active autorelease.timer)" active
grep -q 'autorelease undo' /usr/local/share/man/man1/autorelease.1
await '[ "$(queued 2.0 HoldReasonCode HoldReasonSubCode)" = "34 104" ]'

step "The hardened timer rescues a job that cgroup v2 killed, and one that LVM held"
printf 'min_memory = "128 MB"\nraise_disk = true\n' >/etc/autorelease/policy.toml
await '[ -z "$(condor_q -allusers -af ClusterId)" ]'
is "$(finished 1.0 ExitCode RequestMemory Autorelease.Retry)" "0 512 2"
is "$(finished 2.0 ExitCode RequestMemory RequestDisk AutoreleaseDisk.Retry)" "0 512 1048576 1"
is "$(systemctl show --value -p NoNewPrivileges -p MemoryMax autorelease.service | sort | xargs)" "1073741824 yes"
is "$(journalctl -u autorelease --no-pager | grep -c job_raised)" 3
runuser -u alice -- grep '^autorelease_last_success_timestamp_seconds' /var/lib/autorelease/autorelease.prom

step "An admin's first week, block by block. The job asks for a machine that is not there, so it stays in the queue"
systemctl disable --now autorelease.timer
submit executable=/bin/true MY.JobStatus=5 MY.HoldReasonCode=34 MY.HoldReasonSubCode=102 request_memory=256 \
    'MY.AcctGroup="genomics"' 'requirements=Arch=="none"'
cd /root/new
for block in /share/week-*.sh; do
    grep -q '^make install' "$block" || bash -e "$block"  # that was done above
    if grep -q 'dry-run --metrics-file' "$block"; then
        await 'grep "^autorelease_dry_run.* 1" /var/lib/autorelease/autorelease.prom'
        is "$(queued 3.0 JobStatus)" 5
    elif grep -q '^rm .*observe.conf' "$block"; then
        await '[ "$(queued 3.0 JobStatus RequestMemory)" = "1 1024" ]'
    fi
done
grep -q 'What memory holds cost' ~/memory-holds.html

step "Uninstalling leaves only the policy"
bash -e /share/uninstall.sh
is "$(find / -xdev -path /root -prune -o -iname '*autorelease*' -print)" /etc/autorelease
is "$(ls /etc/autorelease)" policy.toml
is "$(systemctl list-units --all --no-legend 'autorelease*')" ""
step "Done"
echo "All is well."
