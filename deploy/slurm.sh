#!/bin/bash
#SBATCH --job-name=deepspeech --nodes=1 --cpus-per-task=4 --time=4:00:00
#SBATCH --requeue --signal=B:USR1@120 --open-mode=append
# Submit this from a clone on a shared disk: sbatch deploy/slurm.sh data.train_manifest=FILE

# Without srun, the SIGTERM that begins a GraceTime does not come here. The one that ends it does.
# torchrun does not pass SIGUSR1 on, and repeated signals would end its wait for the ranks.
stop() { [[ $signal ]] || kill -TERM $!; signal=$1; }
signal=
trap 'stop USR1' USR1
trap 'stop TERM' TERM

.venv/bin/torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node="${RANKS:-1}" \
  train.py +experiment=few_hours checkpointing.save_folder=runs/mine "$@" &
wait $!
code=$?
[[ $signal ]] || exit $code # torchrun exits with 1 after a stop too, so its code cannot tell
until wait; do :; done      # each signal interrupts `wait` while the ranks are still saving

# scancel sends SIGTERM too, so ask Slurm for the reason.
if [[ $signal == USR1 ]] ||
  scontrol show job "$SLURM_JOB_ID" | grep -qE 'Reason=TimeLimit|PreemptTime=[0-9]'; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $code
