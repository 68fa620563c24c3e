# For Soperator's slurm-cluster chart.
slurmNodes:
  controller:
    customInitContainers:
      - name: capacity-circuit
        image: REGISTRY/capacity-circuit
        args: []  # or [--observe-only]
        restartPolicy: Always  # This makes it a sidecar.
        securityContext:
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        resources:
          requests: {cpu: 50m, memory: 256Mi}
        livenessProbe:
          exec: {command: [capacity-circuit-sidecar, alive]}
          periodSeconds: 60
          timeoutSeconds: 30
          failureThreshold: 3
        volumeMounts:
          - {name: jail, mountPath: /mnt/jail, readOnly: true}
          - {name: munge-socket, mountPath: /run/munge}
          - {name: controller-spool, mountPath: /var/lib/capacity-circuit, subPath: capacity-circuit}
