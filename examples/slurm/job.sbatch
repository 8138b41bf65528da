#!/bin/sh
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --requeue
#SBATCH --open-mode=append

# From this folder: sbatch job.sbatch [steps=N]
# With `exec`, Slurm's signals come to coord and not to the shell.
exec coord run count.lua "$@"
