"""The `codecdetect` command as a file, which spark-submit needs: spark-submit --master URL submit.py classify ..."""

from codecdetect_jobs.cli import main

main()
