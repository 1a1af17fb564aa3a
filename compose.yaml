# Set OPENAI_API_KEY (or OPENAI_BASE_URL) and DEBATE_PROXY_KEY, here or in .env, and then:
#   docker compose up --build
# Every port is published on loopback only.
name: debate-proxy

x-hardened: &hardened
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: {driver: json-file, options: {max-size: 50m, max-file: "3"}}

services:
  proxy:
    <<: *hardened
    build: .
    environment:
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
      DEBATE_PROXY_KEY: ${DEBATE_PROXY_KEY:?set it to the API key that clients will send}
      DEBATE_PROXY_CONFIG: /etc/debate-proxy/settings.yaml
      REDIS_URL: redis://redis:6379/0
    volumes:
      # Mount the directory: a bind-mounted file is not updated when an editor saves by rename.
      - ./config:/etc/debate-proxy:ro
      - proxy-state:/var/lib/debate-proxy
    ports: ["127.0.0.1:8000:8000"]
    networks: [default, store]
    extra_hosts: ["host.docker.internal:host-gateway"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    init: true
    # Longer than drain_seconds.
    stop_grace_period: 130s
    depends_on:
      redis: {condition: service_healthy}

  redis:
    <<: *hardened
    image: redis:7.4-alpine
    # Debates awaiting human review have no TTL, so volatile-lru never evicts them.
    command: [redis-server, --appendonly, "yes", --maxmemory, 512mb, --maxmemory-policy, volatile-lru]
    volumes: ["redis-data:/data"]
    # Redis has no password, so it is on a network that only the proxy joins.
    networks: [store]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    volumes:
      - ./config/prometheus:/etc/prometheus:ro
      - prometheus-data:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *hardened
    image: grafana/grafana:12.3.3
    environment:
      # Anonymous read-only access. Login is disabled, so the default admin password is unusable.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/service-health.json
    volumes:
      - ./config/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./config/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./config/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

networks:
  store: {internal: true}

volumes:
  proxy-state:
  redis-data:
  prometheus-data:
