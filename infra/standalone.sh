#!/usr/bin/env bash
# A standalone Spark cluster on loopback: a master and two workers. It runs until it is interrupted.
# Start it where codecdetect[spark] is installed. Executors inherit this shell's AWS variables.
#   infra/standalone.sh [PORT]      CORES and MEMORY set each worker's share; LOGS keeps the logs in a folder.
set -euo pipefail

port=${1:-7077}
scratch=$(mktemp -d)
logs=${LOGS:-$scratch}
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
trap exit INT TERM

SPARK_HOME=$(python -c 'import importlib.util as u; print(*u.find_spec("pyspark").submodule_search_locations)')
export SPARK_HOME SPARK_LOCAL_IP=127.0.0.1 SPARK_PUBLIC_DNS=127.0.0.1
# The REST port would run anyone's job.
export SPARK_DAEMON_JAVA_OPTS="-Dspark.master.rest.enabled=false -Dspark.ui.killEnabled=false"

daemon() {
    "$SPARK_HOME/bin/spark-class" "org.apache.spark.deploy.$2" --host 127.0.0.1 --webui-port 0 "${@:3}" \
        >"$logs/$1.log" 2>&1 &
}

mkdir -p "$logs"
daemon master master.Master --port "$port"
until grep -qs 'elected leader' "$logs/master.log"; do
    kill -0 $! 2>/dev/null || { cat "$logs/master.log" >&2; exit 1; }
    sleep 0.2
done
if ! grep -q "master at spark://127.0.0.1:$port" "$logs/master.log"; then
    echo "Port $port is taken." >&2
    exit 1
fi
for worker in worker-1 worker-2; do
    daemon "$worker" worker.Worker --cores "${CORES:-1}" --memory "${MEMORY:-1g}" --work-dir "$logs/$worker" \
        "spark://127.0.0.1:$port"
done
echo "spark://127.0.0.1:$port"
wait
