# An S3 server, Spark and Ray on one machine. Choose any AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, then:
#   docker compose -f infra/compose.yaml up -d --build
#   docker compose -f infra/compose.yaml run --rm classify     # once recordings are in s3://calls
#   docker compose -f infra/compose.yaml run --rm tune
name: codecdetect

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a key name for the S3 server}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret for the S3 server}

x-node: &node
  image: codecdetect:0.2.0
  pull_policy: never
  environment:
    <<: *credentials
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -s3 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=100
    environment: *credentials
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]

  buckets:
    <<: *node
    command:
      - python
      - -c
      - |
        import boto3, botocore.config
        s3 = boto3.client("s3", config=botocore.config.Config(retries={"mode": "standard", "max_attempts": 10}))
        for name in {"calls", "results"} - {bucket["Name"] for bucket in s3.list_buckets().get("Buckets", [])}:
            s3.create_bucket(Bucket=name)
    depends_on: [s3]

  spark:
    <<: *node
    build: { context: .., dockerfile: infra/Dockerfile }
    command: >-
      env SPARK_DAEMON_JAVA_OPTS=-Dspark.master.rest.enabled=false
      spark-class org.apache.spark.deploy.master.Master --host spark
    ports: ["127.0.0.1:8080:8080"]

  spark-worker:
    <<: *node
    command: spark-class org.apache.spark.deploy.worker.Worker --work-dir /tmp/work spark://spark:7077
    depends_on: [spark]

  ray:
    <<: *node
    command: ray start --head --block --disable-usage-stats --dashboard-host 0.0.0.0
    shm_size: 2gb
    ports: ["127.0.0.1:8265:8265"]

  classify:
    <<: *node
    profiles: [jobs]
    hostname: classify
    command: >-
      sh -c 'spark-submit --master spark://spark:7077 --conf spark.driver.host=$$(hostname -i)
      /opt/codecdetect/submit.py classify s3://calls --output s3://results/calls'
    depends_on: [s3, spark-worker]

  tune:
    <<: *node
    profiles: [jobs]
    command: >-
      ray job submit --address http://ray:8265 --
      codecdetect tune /opt/codecdetect/recipes/demo-gru.toml --output s3://results/demo-gru --ray-address auto
    depends_on: [s3, ray]

volumes:
  s3:
