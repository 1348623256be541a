# An agent, two edges, Redis and the cloud, with credentials that it makes itself. docs/deployment.md explains.
#
#   docker compose up -d --wait                                    then open https://localhost:8000
#   docker compose exec agent cat /credentials/terminal/api-key    the password for it
#
# Profiles: watch, locust, stress, monitoring, training.
name: dohwatch

x-locked-down: &locked-down
  user: "10001:10001"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:mode=1777"]

x-serving: &serving
  <<: *locked-down
  image: dohwatch
  pull_policy: never # so that nobody else's image of this name is fetched

x-service: &service
  <<: *serving
  restart: unless-stopped
  stop_grace_period: 20s # services finish their work for up to 10 s
  depends_on:
    credentials: { condition: service_completed_successfully }
  healthcheck: &healthcheck
    test: >- # one line for a shell, since podman 4.3 splits a list's items at spaces
      python3 -c "import http.client, ssl;
      service = http.client.HTTPSConnection('127.0.0.1:$${DOHWATCH_METRICS_PORT:-$${DOHWATCH_PORT:-8000}}',
      context=ssl._create_unverified_context());
      service.request('GET', '/readyz');
      raise SystemExit(service.getresponse().status != 200)"
    interval: 10s
    start_period: 60s

x-settings: &settings
  DOHWATCH_HOST: 0.0.0.0
  DOHWATCH_CREDENTIALS: /credentials
  DOHWATCH_STATE: /var/lib/dohwatch/state
  DOHWATCH_MODEL: ${DOHWATCH_MODEL:-paper} # the deep model, whose tail the edges run

x-lists: &lists ${DOHWATCH_LISTS:-./k8s/base/lists}:/lists:ro

x-edge: &edge
  <<: *service
  command: [edge]
  cpus: 1 # as in k8s/. The limit also sets the number of threads
  environment:
    <<: *settings
    DOHWATCH_REDIS: rediss://redis:6379
    DOHWATCH_CLOUD: cloud:50052
    DOHWATCH_METRICS_PORT: "9100"

x-loadtest: &loadtest
  <<: *locked-down
  image: dohwatch-loadtest
  pull_policy: never

x-relay: &relay
  <<: *serving
  profiles: [monitoring]
  entrypoint: [socat]
  restart: unless-stopped
  depends_on:
    credentials: { condition: service_completed_successfully } # which builds the image
  volumes: ["relay:/var/lib/dohwatch"]

services:
  # Each role has a volume of its own, so that no service can read another's key. Renews what is about to expire.
  credentials:
    <<: *serving
    build: { context: ., dockerfile: services/Dockerfile, target: serving }
    command: [credentials, /credentials, --host, agent]
    network_mode: none
    volumes:
      - authority:/credentials/authority
      - terminal:/credentials/terminal
      - edge:/credentials/edge
      - cloud:/credentials/cloud
      - redis:/credentials/redis
      - client:/credentials/client
      - monitor:/credentials/monitor

  agent:
    <<: *service
    command: [agent]
    environment:
      <<: *settings
      DOHWATCH_REDIS: rediss://redis:6379
      DOHWATCH_POLICY: ${DOHWATCH_POLICY:-dpsa}
      DOHWATCH_RESOLVERS: /lists/resolvers.txt
      DOHWATCH_TAKE_BUNDLES: "true"
      DOHWATCH_KEEP_FLOWS: "100000"
    cpuset: "0" # a terminal is a small machine, and `stress` competes for this core
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["terminal:/credentials/terminal:ro", "agent-state:/var/lib/dohwatch", *lists]

  edge-1:
    <<: *edge
    volumes: ["edge:/credentials/edge:ro", "edge-1-state:/var/lib/dohwatch"]

  edge-2:
    <<: *edge
    volumes: ["edge:/credentials/edge:ro", "edge-2-state:/var/lib/dohwatch"]

  cloud:
    <<: *service
    command: [cloud]
    environment:
      <<: *settings
      DOHWATCH_METRICS_PORT: "9100"
    volumes: ["cloud:/credentials/cloud:ro", "cloud-state:/var/lib/dohwatch"]

  redis:
    <<: *service
    image: redis:7.2-alpine
    pull_policy: missing
    command: >-
      redis-server /credentials/redis/redis.conf --port 0 --tls-port 6379
      --tls-cert-file /credentials/redis/tls.crt --tls-key-file /credentials/redis/tls.key
      --tls-auth-clients no --protected-mode no --save ""
    healthcheck:
      <<: *healthcheck
      test: [CMD, redis-cli, --tls, --cacert, /credentials/redis/ca.crt, ping]
    volumes: ["redis:/credentials/redis:ro"]

  # Watches this machine's own traffic, by itself, with its page on https://localhost:8001. Linux only.
  watch:
    <<: *service
    profiles: [watch, monitoring]
    entrypoint: [dohwatch-capture]
    command: [agent]
    environment:
      <<: *settings
      DOHWATCH_HOST: 127.0.0.1
      DOHWATCH_PORT: "8001"
      DOHWATCH_HTTPS: "true"
      DOHWATCH_INTERFACE: ${DOHWATCH_INTERFACE:-any}
      DOHWATCH_ALLOW: /lists/allow.csv
      DOHWATCH_RESOLVERS: /lists/resolvers.txt
    network_mode: host
    cap_add: [NET_RAW]
    security_opt: [] # some engines ignore a file's capability under no-new-privileges
    volumes: ["terminal:/credentials/terminal:ro", "watch-state:/var/lib/dohwatch", *lists]

  trainer:
    <<: *service
    profiles: [training]
    image: dohwatch-training
    build: { context: ., dockerfile: services/Dockerfile, target: training }
    command: [trainer]
    environment:
      <<: *settings
      DOHWATCH_EDGE: edge-1:50051
      DOHWATCH_EPSILON: ${DOHWATCH_EPSILON:-3}
    depends_on:
      agent: { condition: service_healthy }
    healthcheck: { disable: true }
    volumes: ["terminal:/credentials/terminal:ro", "agent-state:/var/lib/dohwatch"]

  locust:
    <<: *loadtest
    profiles: [locust]
    build: { context: ., dockerfile: services/Dockerfile, target: loadtest }
    command: [--headless, --only-summary, --host=https://agent:8000, --users=50, --spawn-rate=50, --rate=100]
    environment:
      LOCUST_RUN_TIME: ${LOCUST_RUN_TIME:-60s}
      DOHWATCH_CREDENTIALS: /credentials/client
    depends_on:
      agent: { condition: service_healthy }
    volumes: ["client:/credentials/client:ro"]

  stress:
    <<: *loadtest
    profiles: [stress]
    image: dohwatch-stress
    build: { context: ., dockerfile: services/Dockerfile, target: loadtest }
    entrypoint: [stress-ng, --temp-path, /tmp, --cpu, "4"]
    cpuset: "0"
    cpu_shares: 4096 # containers otherwise share a core evenly, however many processes each has

  # Prometheus cannot reach this machine's loopback. These two carry its TLS there through a Unix socket, so that
  # `watch` needs no other address.
  watch-relay-in:
    <<: *relay
    command: ["TCP-LISTEN:8001,fork,reuseaddr", "UNIX-CONNECT:/var/lib/dohwatch/relay.sock"]
    networks: { default: { aliases: [watch] } }

  watch-relay-out:
    <<: *relay
    command: ["UNIX-LISTEN:/var/lib/dohwatch/relay.sock,fork,unlink-early", "TCP:127.0.0.1:8001"]
    network_mode: host

  prometheus:
    <<: *locked-down
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/tmp/data]
    depends_on:
      credentials: { condition: service_completed_successfully }
    volumes: ["./monitoring:/etc/prometheus:ro", "monitor:/credentials/monitor:ro"]

  # To look at only, on http://localhost:3000. It has no accounts.
  grafana:
    <<: *locked-down
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    user: "472:0"
    tmpfs: ["/tmp:mode=1777", "/var/lib/grafana:uid=472"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/dohwatch.json
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./monitoring/grafana:/etc/grafana/provisioning:ro"]

volumes:
  authority:
  terminal:
  edge:
  cloud:
  redis:
  client:
  monitor:
  agent-state:
  edge-1-state:
  edge-2-state:
  cloud-state:
  watch-state:
  relay:
