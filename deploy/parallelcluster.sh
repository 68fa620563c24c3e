#!/bin/bash
# A custom action for ParallelCluster's head node. Put this file and capacity-circuit.tar.gz in a bucket, and add:
#   HeadNode:
#     CustomActions:
#       OnNodeConfigured: {Script: "s3://BUCKET/parallelcluster.sh", Args: ["s3://BUCKET/capacity-circuit.tar.gz"]}
#       OnNodeUpdated: {Script: "s3://BUCKET/parallelcluster.sh", Args: ["s3://BUCKET/capacity-circuit.tar.gz"]}
#     Iam:
#       S3Access: [{BucketName: BUCKET}]
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
aws s3 cp "${1:?give the S3 address of the bundle}" - | tar -xz -C "$folder"
"$folder/install.sh" "${@:2}"
capacity-circuit init --refresh # An update may have added a queue.
