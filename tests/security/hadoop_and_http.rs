//! Every operation of Hadoop's protocols and of HTTP, with bad credentials. The lists of operations
//! are checked against the code that answers them, so a new one cannot be missed.

use std::collections::BTreeSet;
use std::net::TcpStream;

use keelfs_proto::wire::Claims;
use prost::encoding::decode_varint;
use serde_json::json;

use super::await_audit;
use super::stage::{PRIVATE, Stage, TEXT, altered};
use crate::support::hadoop::{
    NAMENODE, call, credentials, dial, field, greeting, hear_out, http, http_with, location,
    log_in, message, numbers, status_of,
};
use crate::support::refuse;

const DATANODE: &str = "org.apache.hadoop.hdfs.protocol.ClientDatanodeProtocol";
const HIDDEN: &str = "/user/ada/closed/file";
/// They concern only the caller and its own writers, or say what every user may know.
const OPEN_METHODS: &str = "getServerDefaults getFsStats msync getStoragePolicies getEZForPath \
    getSnapshottableDirListing getDelegationToken listEncryptionZones getEnclosingRoot renewLease \
    reportBadBlocks getAdditionalDatanode updateBlockForPipeline updatePipeline \
    getErasureCodingPolicies getErasureCodingCodecs getFsECBlockGroupStats \
    getFsReplicatedBlockStats listCachePools listCacheDirectives";
const OPEN_OPS: &str = "GETSERVERDEFAULTS GETSTATUS GETHOMEDIRECTORY GETTRASHROOT \
    GETDELEGATIONTOKEN GETALLSTORAGEPOLICY GETSNAPSHOTTABLEDIRECTORYLIST";

/// The quoted words in front of the arrows of a `match`.
fn names_in(source: &str, is_name: impl Fn(&str) -> bool) -> BTreeSet<&str> {
    let arms = source.lines().map(str::trim).filter(|line| line.starts_with(['"', '(', '|']));
    let words =
        arms.flat_map(|line| line.split("=>").next().unwrap().split('"').skip(1).step_by(2));
    words
        .filter(|word| {
            word.len() > 3
                && word.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
                && is_name(word)
        })
        .collect()
}

fn ipc_methods() -> BTreeSet<&'static str> {
    names_in(include_str!("../../hadoop/src/ipc/methods.rs"), |_| true)
}

/// A call that is well formed, about a path in a directory that others cannot enter.
fn ipc_request(method: &str, path: &str) -> Vec<u8> {
    let (path, attribute) = (path.as_bytes(), [numbers(1, &[0]), message(2, &[b"x"])].concat());
    match method {
        "rename" | "rename2" | "concat" => message(1, &[path, b"/user/ada/closed/other"]),
        "setXAttr" | "removeXAttr" => [message(1, &[path, &attribute]), numbers(3, &[3])].concat(),
        "create" => [message(1, &[path, &[], b"writer"]), numbers(4, &[3, 1, 1, 1 << 20])].concat(),
        "abandonBlock" => message(2, &[path, b"writer"]),
        "setSafeMode" | "getDatanodeReport" => numbers(1, &[2]),
        "setErasureCodingPolicy" => message(1, &[path, b"replication"]),
        "listOpenFiles" => message(3, &[b"/"]),
        "setQuota" => [message(1, &[path]), numbers(2, &[9, 9])].concat(),
        _ => message(1, &[path]),
    }
}

fn web_requests(path: &str) -> Vec<(&'static str, String)> {
    let ops =
        names_in(include_str!("../../hadoop/src/web/names.rs"), |word| word == word.to_uppercase());
    let request = |op: &'static str| {
        let method = match op {
            "DELETE" | "DELETESNAPSHOT" => "DELETE",
            "APPEND" | "TRUNCATE" | "CONCAT" | "UNSETSTORAGEPOLICY" => "POST",
            _ if ["GET", "LIST", "OPEN", "CHECK"].iter().any(|start| op.starts_with(start)) => {
                "GET"
            }
            _ => "PUT",
        };
        let more = "destination=/user/ada/closed/other&sources=/user/ada/closed/other&newlength=0&owner=mallory\
                    &fsaction=r--&xattr.name=user.x&flag=CREATE&overwrite=true&namespacequota=9&storagepolicy=HOT\
                    &snapshotname=new&oldsnapshotname=old";
        let rights = if op == "REMOVEACLENTRIES" { "" } else { ":rwx" };
        (op, format!("{method} /webhdfs/v1{path}?op={op}&{more}&aclspec=user:mallory{rights}"))
    };
    ops.into_iter().map(request).collect()
}

/// The block of a file, and the block token for it.
fn block_token(socket: &mut TcpStream, path: &str) -> (Vec<u8>, Vec<u8>) {
    let request = [message(1, &[path.as_bytes()]), numbers(2, &[0, 1000])].concat();
    let map = call(socket, (NAMENODE, 0), "getBlockLocations", &request).unwrap();
    (field(&map, &[1, 4, 1]).into(), field(&map, &[1, 4, 5, 1]).into())
}

/// The status of the reply to one of Hadoop's data operations, and all that follows it.
fn data_op(
    stage: &Stage,
    code: u8,
    (block, block_token): (&[u8], &[u8]),
    length: u64,
) -> (u64, String) {
    let subject = message(1, &[block, &message(1, &[block_token])]);
    let head =
        if code == 85 { message(1, &[&subject]) } else { message(1, &[&message(1, &[&subject])]) };
    let request = [head, if code == 81 { numbers(3, &[length]) } else { Vec::new() }].concat();
    let mut bytes = vec![0, 28, code];
    prost::encode_length_delimiter(request.len(), &mut bytes).unwrap();
    let mut socket = dial(&stage.datanode(), &[bytes, request].concat());
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let mut reply = Vec::new();
    std::io::Read::read_to_end(&mut socket, &mut reply).unwrap();
    let rest = &mut &reply[..];
    let [_length, _key, status] = [(); 3].map(|()| decode_varint(rest).unwrap());
    (status, String::from_utf8_lossy(rest).into_owned())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_hadoop_and_http_operation_refuses_bad_credentials_and_changes_nothing() {
    let stage = Stage::set("token").await;
    let (tokens, namenode, datanode) = (stage.tokens().await, stage.namenode(), stage.datanode());
    let (ended, good) = ([&tokens.expiring, &tokens.revocable], stage.cluster.token("ada", true));
    let mut sockets = ended.map(|token| log_in(&namenode, &credentials(token)).unwrap());
    let block_tokens = sockets.each_mut().map(|socket| block_token(socket, PRIVATE));
    let tails = sockets.each_mut().map(|socket| block_token(socket, "/user/ada/open"));
    let open = |token: &str| {
        location(&http(&namenode, &format!("GET /webhdfs/v1{PRIVATE}?op=OPEN&delegation={token}")))
            .1
    };
    let urls = ended.map(|token| open(&keelfs_hadoop::delegation(token).unwrap()));
    let ask_length = |(block, block_token): &(Vec<u8>, Vec<u8>)| {
        let mut socket = log_in(&datanode, &(block_token.clone(), b"keelfs".into()))?;
        call(&mut socket, (DATANODE, 0), "getReplicaVisibleLength", &message(1, &[block]))
    };
    assert!(
        http(&datanode, &format!("GET {}", urls[1])).ends_with(TEXT)
            && ask_length(&tails[1]).is_ok()
    );
    assert!(data_op(&stage, 81, (&block_tokens[1].0, &block_tokens[1].1), 9).1.contains(TEXT));
    stage.end(&tokens).await;
    let before = stage.everything().await;

    let (identifier, password) = credentials(&good);
    let forged = [credentials(&altered(&good)).0, identifier.clone()]
        .into_iter()
        .zip([password, vec![0; 32]]);
    for bad in ended.map(|token| credentials(token)).into_iter().chain(forged) {
        assert!(log_in(&namenode, &bad).unwrap_err().contains("InvalidToken"));
    }
    let mut nameless = dial(&namenode, &greeting("root"));
    let mut mallory = log_in(&namenode, &credentials(&tokens.mallory)).unwrap();
    assert!(ipc_methods().len() > 45);
    for (number, method) in (1..).zip(ipc_methods()) {
        let ask = |socket| {
            call(socket, (NAMENODE, number), method, &ipc_request(method, HIDDEN))
                .err()
                .unwrap_or_default()
        };
        assert!(ask(&mut nameless).contains("takes only tokens"), "{method}");
        let [expired, revoked] = sockets.each_mut().map(ask);
        assert!(
            expired.contains("has expired") && revoked.contains("revoked"),
            "{method}: {expired} {revoked}"
        );
        let refusal = ask(&mut mallory);
        assert_eq!(
            refusal.contains("Permission denied"),
            !OPEN_METHODS.split(' ').any(|open| open == method),
            "{method}: {refusal}"
        );
    }

    let (block, own) = (&block_tokens[0].0, block_token(&mut mallory, "/user/ada/public").1);
    let mut forged = own.clone();
    forged[8] ^= 1;
    for code in [80, 81, 85, 86] {
        for bad in [&[][..], &block_tokens[0].1, &block_tokens[1].1, &forged] {
            assert_eq!(data_op(&stage, code, (block, bad), 9).0, 5, "operation {code}");
        }
        // A block token names its own bytes, whatever block the request names, and the neighbour
        // follows those.
        let (status, sent) = data_op(&stage, code, (block, &own), 1000);
        assert!((status != 0 || code == 85) && !sent.contains(TEXT), "operation {code}");
    }
    for bad in [Vec::new(), tails[0].1.clone(), tails[1].1.clone(), forged, own] {
        assert!(ask_length(&(tails[0].0.clone(), bad)).is_err());
    }
    let request = message(1, &[&tails[0].0]);
    assert!(
        call(
            &mut dial(&datanode, &greeting("root")),
            (DATANODE, 0),
            "getReplicaVisibleLength",
            &request
        )
        .is_err()
    );

    let bad = [String::new(), tokens.expiring.clone(), tokens.revocable.clone(), altered(&good)];
    let in_hadoops_form = ended.map(|token| keelfs_hadoop::delegation(token).unwrap());
    assert!(web_requests(HIDDEN).len() > 30);
    for (op, request) in web_requests(HIDDEN) {
        for token in bad.iter().chain(&in_hadoops_form) {
            assert_eq!(
                status_of(&http(
                    &namenode,
                    &format!("{request}&user.name=root&delegation={token}")
                )),
                401,
                "{op}"
            );
        }
        assert_eq!(
            status_of(&http(
                &namenode,
                &format!("{request}&doas=ada&delegation={}", tokens.mallory)
            )),
            401,
            "{op}"
        );
        let expected = if OPEN_OPS.split(' ').any(|open| open == op) { 200 } else { 403 };
        let response = http(&namenode, &format!("{request}&delegation={}", tokens.mallory));
        assert_eq!(status_of(&response), expected, "{op}: {response}");
    }
    for token in bad.iter().chain([&tokens.mallory]) {
        let page =
            http(&namenode, &format!("GET /fsck?ugi=root&files=1&path=/user&delegation={token}"));
        assert!(page.contains("FAILED") && !page.contains("<dir>"), "{page}");
    }
    let own = http(
        &namenode,
        &format!("GET /webhdfs/v1/user/ada/public?op=OPEN&delegation={}", tokens.mallory),
    );
    let others = [
        format!("/webhdfs/v1{PRIVATE}?op=OPEN"),
        open(&good).replace("&ticket=08", "&ticket=10"),
        location(&own).1.replace("public", "private"),
    ];
    for (method, op) in [
        ("GET", "OPEN"),
        ("GET", "GETFILECHECKSUM"),
        ("PUT", "CREATE&overwrite=true"),
        ("POST", "APPEND"),
    ] {
        for url in urls.iter().chain(&others) {
            assert_eq!(
                status_of(&http(&datanode, &format!("{method} {}", url.replace("OPEN", op)))),
                401,
                "{op} {url}"
            );
        }
        let response =
            http(&datanode, &format!("{method} {}", location(&own).1.replace("OPEN", op)));
        assert_eq!(status_of(&response), if method == "GET" { 200 } else { 403 }, "{op}");
    }

    // Each subject of the console is the pattern of a match arm.
    let arms = include_str!("../../src/console/mod.rs")
        .lines()
        .filter_map(|line| line.trim().strip_prefix('"')?.split_once("\" =>"));
    let routes = Vec::from_iter(arms.map(|(subject, _)| format!("/console/api/{subject}")));
    let routes = Vec::from_iter(routes.iter().map(|route| (&namenode, route.as_str())));
    assert!(routes.len() > 4);
    for (address, route) in
        routes.into_iter().chain([(&namenode, "/metrics"), (&datanode, "/metrics")])
    {
        let get = |token: &str| {
            let request = format!("GET {route}?path=/user/ada/closed&id={}", stage.job);
            http_with(address, &request, &[&format!("Authorization: Bearer {token}")])
        };
        for token in bad.iter().chain([&keelfs_hadoop::delegation(&good).unwrap()]) {
            assert_eq!(status_of(&get(token)), 401, "{route}");
        }
        let theirs = get(&tokens.mallory);
        assert!(
            status_of(&theirs) < 500
                && ![&*stage.job, "closed/file", "\"file\"", &datanode]
                    .iter()
                    .any(|told| status_of(&theirs) == 200 && theirs.contains(told)),
            "{route}: {theirs}"
        );
    }
    assert_eq!(stage.everything().await, before);

    let folder = stage.cluster.namenodes[0].home.join("data");
    await_audit(&folder, json!({"op": "hadoop login", "result": "refused"}));
    await_audit(
        &folder,
        json!({"user": "mallory", "op": "truncate", "result": "refused", "peer": "127.0.0.1"}),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_simple_login_cannot_cause_a_task_to_run() {
    let stage = Stage::set("simple").await;
    let (root, namenode) = (stage.cluster.client().await, stage.namenode());
    let running = root.list("/.keelfs/jobs/running").await.unwrap().remove(0);
    let record = format!("/.keelfs/jobs/running/{}/record", running.name.display());
    root.symlink(&record, "/link").await.unwrap();
    let inode = root.stat(&record).await.unwrap().inode;
    let administrator = crate::support::succeed(std::process::Command::new("id").arg("-un"));
    let administrator = administrator.trim();
    assert_eq!(
        status_of(&http(
            &namenode,
            &format!("GET /webhdfs/v1{HIDDEN}?op=OPEN&user.name={administrator}")
        )),
        307
    );
    let before = stage.everything().await;

    // It cannot read a job's record, to put it back later, nor move the records aside, nor write one.
    let by_number = format!("/.reserved/.inodes/{inode}");
    for user in [administrator, "keelfs"] {
        let mut socket = dial(&namenode, &greeting(user));
        let paths = [
            "/.keelfs",
            &record,
            &by_number,
            "/.keelfs/jobs/running/job_1_0001.0000000000000001/record",
        ];
        let methods = [
            "getBlockLocations",
            "getListing",
            "rename2",
            "delete",
            "create",
            "append",
            "mkdirs",
            "setOwner",
        ];
        let calls = paths.iter().flat_map(|path| methods.map(|method| (method, *path)));
        for (number, (method, path)) in (0..).zip(calls.chain([("getBlockLocations", "/link")])) {
            let refusal = call(&mut socket, (NAMENODE, number), method, &ipc_request(method, path))
                .unwrap_err();
            assert!(
                refusal.contains("Permission denied") || refusal.contains("InvalidPath"),
                "{user} {method} {path}: {refusal}"
            );
        }
        let web = |request: &str| http(&namenode, &format!("{request}&user.name={user}"));
        assert_eq!(status_of(&web(&format!("GET /webhdfs/v1{record}?op=OPEN"))), 403);
        assert!(!web("GET /webhdfs/v1/?op=LISTSTATUS").contains("\".keelfs\""));
        // Nor does it get a token.
        assert_eq!(
            call(&mut socket, (NAMENODE, 99), "getDelegationToken", &message(1, &[b"x"])),
            Ok(Vec::new())
        );
        assert!(web("GET /webhdfs/v1/?op=GETDELEGATIONTOKEN").ends_with(r#"{"Token":null}"#));
    }
    assert!(
        hear_out(dial(
            &namenode,
            b"GET /metrics?user.name=root HTTP/1.1\r\nConnection: close\r\n\r\n"
        ))
        .contains(" 401 ")
    );

    // A node calls for such a client with a token that it keeps to itself. Even that starts nothing.
    let token = stage.cluster.secret.token(Claims { unproven: true, ..Claims::of_cluster() });
    let file = stage.cluster.home.path().join("unproven.toml");
    std::fs::write(
        &file,
        keelfs_client_core::config::client_file(&stage.cluster.config(), &token, None),
    )
    .unwrap();
    let refusal = refuse(
        stage
            .cluster
            .keelfs(&format!("job wordcount {PRIVATE} /counts"))
            .env("KEELFS_CONFIG", file),
    );
    assert!(refusal.contains("takes a user's token"), "{refusal}");
    assert_eq!(stage.everything().await, before);
}
