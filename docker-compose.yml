# A whole federation on one machine: a server, three sites with invented patients, an example run.
#
#   docker compose up
#   docker compose exec server cat /state/admin.token    # signs in at https://localhost:8000
name: fedfit

x-service: &service
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true

x-checks: &checks
  interval: 5s
  timeout: 5s
  start_period: 2m

x-site: &site
  <<: *service
  restart: unless-stopped
  command: [fedfit, site, serve, /data/stays.csv, /data/monitoring.csv]
  environment:
    FEDFIT_SITE_STATE: /state
    FEDFIT_SITE_POLICY: /public/policy.toml
    FEDFIT_SITE_SERVER: https://server:8000
    FEDFIT_SITE_CA: /public/ca.pem
    FEDFIT_SITE_INVITATION_FILE: /data/invitation
    # A site dials out. This port is for its health check, and listens inside the container only.
    FEDFIT_SITE_PORT: "8100"
  healthcheck:
    <<: *checks
    test:
      - CMD
      - python
      - -c
      - |
        from http.client import HTTPConnection
        (site := HTTPConnection("127.0.0.1:8100")).request("GET", "/health")
        assert site.getresponse().status == 200
  depends_on:
    invite: {condition: service_completed_successfully}

x-operator: &operator
  <<: *service
  environment:
    FEDFIT_SERVER: https://server:8000
    FEDFIT_CA: /public/ca.pem
    FEDFIT_TOKEN_FILE: /server/admin.token

services:
  # Fills the volumes, once. It is root so that it can hand them to the image's user.
  setup:
    <<: *service
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    command:
      - sh
      - -euc
      - |
        test -e /out/public/done && exit
        work=$$(mktemp -d)
        fedfit demo data "$$work"
        fedfit certs server,localhost,127.0.0.1 --out "$$work"
        for site in northgate riverside lakeview; do cp "$$work/$$site"/* "/out/$$site"; done
        cp "$$work/server.pem" "$$work/server.key" /out/tls
        cp "$$work/ca.pem" "$$work"/*.toml /out/public
        rm -r "$$work"
        chown -R --reference=/state /out/*
        touch /out/public/done
    volumes:
      - public:/out/public
      - tls:/out/tls
      - northgate-data:/out/northgate
      - riverside-data:/out/riverside
      - lakeview-data:/out/lakeview

  server:
    <<: *service
    restart: unless-stopped
    command: [fedfit, server, serve]
    environment:
      FEDFIT_SERVER_STATE: /state
      FEDFIT_SERVER_HOST: 0.0.0.0
      FEDFIT_SERVER_PORT: "8000"
      FEDFIT_SERVER_TLS_CERT: /tls/server.pem
      FEDFIT_SERVER_TLS_KEY: /tls/server.key
      # For `docker compose exec server fedfit server ...`
      FEDFIT_SERVER: https://127.0.0.1:8000
      FEDFIT_CA: /public/ca.pem
      FEDFIT_TOKEN_FILE: /state/admin.token
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["server-state:/state", "tls:/tls:ro", "public:/public:ro"]
    healthcheck:
      <<: *checks
      test:
        - CMD
        - python
        - -c
        - |
          from http.client import HTTPSConnection
          from ssl import create_default_context
          trust = create_default_context(cafile="/public/ca.pem")
          (server := HTTPSConnection("127.0.0.1:8000", context=trust)).request("GET", "/health")
          assert server.getresponse().status == 200
    depends_on:
      setup: {condition: service_completed_successfully}

  # What an operator does: one invitation for each site.
  invite:
    <<: *operator
    command:
      - sh
      - -euc
      - |
        umask 077
        for site in northgate riverside lakeview; do
          test -s "/out/$$site/invitation" || fedfit server invite "$$site" > "/out/$$site/invitation"
        done
    volumes:
      - server-state:/server:ro
      - public:/public:ro
      - northgate-data:/out/northgate
      - riverside-data:/out/riverside
      - lakeview-data:/out/lakeview
    depends_on:
      server: {condition: service_healthy}

  northgate:
    <<: *site
    volumes: ["northgate-data:/data:ro", "northgate-state:/state", "public:/public:ro"]

  riverside:
    <<: *site
    volumes: ["riverside-data:/data:ro", "riverside-state:/state", "public:/public:ro"]

  lakeview:
    <<: *site
    volumes: ["lakeview-data:/data:ro", "lakeview-state:/state", "public:/public:ro"]

  # What an analyst does.
  example:
    <<: *operator
    command:
      - sh
      - -euc
      - |
        test -e /state/stays.json && exit
        fedfit fit /public/stays.toml --server "$$FEDFIT_SERVER" --out /state/stays.json
    volumes: ["server-state:/server:ro", "public:/public:ro", "example:/state"]
    depends_on:
      northgate: {condition: service_healthy}
      riverside: {condition: service_healthy}
      lakeview: {condition: service_healthy}

volumes:
  public:
  tls:
  server-state:
  example:
  northgate-data:
  northgate-state:
  riverside-data:
  riverside-state:
  lakeview-data:
  lakeview-state:
