# The federation of provisioning/project.yml on one host. See docs/deployment.md.
#   FEDASR_KITS     the directory of unpacked kits: DIR/kits of `fedasr provision --out DIR`
#   FEDASR_CORPORA  a directory with one corpus for each node, under the node's name
#   FEDASR_USER     UID:GID of the kits' owner, the only user who can read their keys
name: fedasr

x-container: &container
  image: fedasr:cpu
  pull_policy: never
  user: ${FEDASR_USER:?set it to the UID:GID that owns the kits}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  command: [site, start, /kit]
  restart: unless-stopped
  depends_on: [server]
  # Training processes exchange gradients through /dev/shm, which Docker limits to 64 MB by default.
  shm_size: 1g

# A missing source path is an error, not a new empty directory. A kit is writable because it holds the state.
x-kit: &kit {type: bind, target: /kit, bind: {create_host_path: false}}
x-corpus: &corpus {type: bind, target: /corpus, read_only: true, bind: {create_host_path: false}}

services:
  server:
    <<: *container
    command: [server, start, /kit]
    restart: unless-stopped
    networks:
      default:
        # The name in the server's certificate.
        aliases: [server.example.org]
    ports: ["${FEDASR_LISTEN:-127.0.0.1}:8002:8002"]
    volumes:
      - {<<: *kit, source: "${FEDASR_KITS:?}/server.example.org"}

  site-1:
    <<: *node
    volumes:
      - {<<: *kit, source: "${FEDASR_KITS:?}/site-1"}
      - {<<: *corpus, source: "${FEDASR_CORPORA:?}/site-1"}

  site-2:
    <<: *node
    volumes:
      - {<<: *kit, source: "${FEDASR_KITS:?}/site-2"}
      - {<<: *corpus, source: "${FEDASR_CORPORA:?}/site-2"}

  site-3:
    <<: *node
    volumes:
      - {<<: *kit, source: "${FEDASR_KITS:?}/site-3"}
      - {<<: *corpus, source: "${FEDASR_CORPORA:?}/site-3"}

  site-4:
    <<: *node
    volumes:
      - {<<: *kit, source: "${FEDASR_KITS:?}/site-4"}
      - {<<: *corpus, source: "${FEDASR_CORPORA:?}/site-4"}

  site-5:
    <<: *node
    volumes:
      - {<<: *kit, source: "${FEDASR_KITS:?}/site-5"}
      - {<<: *corpus, source: "${FEDASR_CORPORA:?}/site-5"}

  dummy:
    <<: *node
    volumes:
      - {<<: *kit, source: "${FEDASR_KITS:?}/dummy"}
      - {<<: *corpus, source: "${FEDASR_CORPORA:?}/dummy"}

  pooled:
    <<: *node
    profiles: [pooled]
    volumes:
      - {<<: *kit, source: "${FEDASR_KITS:?}/pooled"}
      - {<<: *corpus, source: "${FEDASR_CORPORA:?}/pooled"}

  # For `docker compose run`: inside the network, the server's name resolves.
  engineer:
    <<: *container
    profiles: [admin]
    volumes:
      - {<<: *kit, source: "${FEDASR_KITS:?}/engineer@example.org"}
