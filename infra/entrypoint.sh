#!/usr/bin/env bash
# Runs its arguments. The exception is `executor`, with which Spark on Kubernetes starts a pod and which
# the pip package of Spark has no script for.
set -euo pipefail
[[ ${1:-} == executor ]] || exec "$@"

java=(java "-Xmx$SPARK_EXECUTOR_MEMORY" -cp "${SPARK_CONF_DIR:-/opt/spark/conf}:$SPARK_HOME/jars/*")
for ((number = 0; ; number++)); do
    option=SPARK_JAVA_OPT_$number
    [[ -v $option ]] || break
    java+=("${!option}")
done
exec "${java[@]}" org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
    --app-id "$SPARK_APPLICATION_ID" --driver-url "$SPARK_DRIVER_URL" \
    --executor-id "$SPARK_EXECUTOR_ID" --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID" --cores "$SPARK_EXECUTOR_CORES" \
    --podName "$SPARK_EXECUTOR_POD_NAME" --hostname "$SPARK_EXECUTOR_POD_IP"
