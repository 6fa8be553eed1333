#!/bin/bash
# With the harness's environment active:
#
#     sbatch bench.sbatch mured --search --budget 6h --workdir ~/mured-work
#
# The arguments are those of `harness bench`. A job that is preempted, or that nears its time limit,
# goes back into the queue, and then resumes from the work directory.

#SBATCH --job-name=fundus
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append

# Name your site's scratch space here, if it has neither variable.
scratch=${SLURM_TMPDIR:-${TMPDIR:-/tmp}}

# In the background, since bash runs no trap while a command is in the foreground.
harness bench "$@" --cache-dir "$scratch" &
bench=$!

stop() {
    kill -TERM "$bench"
    wait "$bench"
}
trap 'stop; scontrol requeue "$SLURM_JOB_ID"; exit' USR1
trap 'stop; exit 143' TERM
wait "$bench"
