# Three NameNodes and three DataNodes with TLS, on one machine. See docs/guides/install.md.
name: keelfs

x-keelfs: &keelfs
  image: keelfs:local
  # The service `init` builds it. An image of that name in a registry would be a stranger's.
  pull_policy: never
  volumes: [cluster:/var/lib/keelfs]
  cap_drop: [ALL]
  # Without it, the engine denies a system call that the sandbox of users' tasks needs.
  cap_add: [SYS_PTRACE]
  security_opt: [no-new-privileges:true]

x-node: &node
  <<: *keelfs
  init: true
  restart: unless-stopped
  depends_on:
    init: {condition: service_completed_successfully}

x-probe: &probe
  interval: 5s
  timeout: 3s
  start_period: 30s

x-namenode: &namenode
  <<: *node
  healthcheck:
    <<: *probe
    test: [CMD, curl, -fsS, "http://localhost:7420/ready"]

x-datanode: &datanode
  <<: *node
  healthcheck:
    <<: *probe
    test: [CMD, curl, -fsS, "http://localhost:7421/ready"]

services:
  # It keeps the keys that it finds, so it can run at every start.
  init:
    <<: *keelfs
    build: .
    pull_policy: build
    command: >-
      init --dir cluster --namenodes nn1,nn2,nn3 --datanodes dn1,dn2,dn3

  nn1:
    <<: *namenode
    hostname: nn1
    command: namenode --config cluster/nn1/namenode.toml

  nn2:
    <<: *namenode
    hostname: nn2
    command: namenode --config cluster/nn2/namenode.toml

  nn3:
    <<: *namenode
    hostname: nn3
    command: namenode --config cluster/nn3/namenode.toml

  dn1:
    <<: *datanode
    hostname: dn1
    command: datanode --config cluster/dn1/datanode.toml

  dn2:
    <<: *datanode
    hostname: dn2
    command: datanode --config cluster/dn2/datanode.toml

  dn3:
    <<: *datanode
    hostname: dn3
    command: datanode --config cluster/dn3/datanode.toml

  # An administrator's command line: docker compose run --rm client fs ls /
  client:
    <<: *keelfs
    profiles: [client]
    environment:
      KEELFS_CONFIG: /var/lib/keelfs/cluster/client.toml
    command: admin report

volumes:
  cluster:
