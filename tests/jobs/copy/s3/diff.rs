//! `-diff` to a bucket, which has neither renames nor snapshots.

use super::Cloud;
use crate::jobs::copy::history::History;
use crate::support::refuse;

#[test]
fn a_backup_follows_a_random_history() {
    let cloud = Cloud::start();
    let mut history = History::new(&cloud.jobs, "/s", 2);
    history.advance(30, "0");
    cloud.copy("-update -delete -p /s/.snapshot/0 s3://bucket/t");
    for round in 1..=2 {
        history.advance(25, &round.to_string());
        cloud.copy(&format!("-p -diff {} {round} /s s3://bucket/t", round - 1));
        cloud.copy(&format!("-p s3://bucket/t /back-{round}"));
        cloud.jobs.assert_same_tree(&format!("/back-{round}"), &format!("/s/.snapshot/{round}"));
    }
}

#[test]
fn the_requests_follow_the_changes_and_a_wrong_bucket_is_refused() {
    let cloud @ Cloud { jobs, s3 } = &Cloud::start();
    (0..50).for_each(|number| jobs.plant(&format!("/s/many/{number}")));
    for name in ["1", "2", "3"] {
        jobs.put("/s/many/7", name);
        jobs.snapshot("/s", name);
    }
    cloud.copy("-update -delete /s/.snapshot/1 s3://bucket/");
    assert!(cloud.attempt("-diff 2 3 /s s3://bucket/").error().contains("holds the snapshot"));
    assert!(
        refuse(&mut cloud.command("-append -diff 1 2 /s s3://bucket/")).contains("cannot append")
    );

    s3.take_traffic();
    assert_eq!(cloud.copy("-diff 1 2 /s s3://bucket/").targets("copied"), ["s3://bucket/many/7"]);
    let requests = std::mem::take(&mut s3.state().requests);
    assert!(requests.len() < 50, "{}", requests.len());
    assert!(requests.iter().all(|one| one.query.get("max-keys").is_none_or(|most| most == "1")));

    s3.state().objects.retain(|key, _| !key.starts_with("many/") || key == "many/7");
    assert!(cloud.attempt("-diff 2 3 /s s3://bucket/").error().contains("is missing"));
    assert_eq!(s3.state().objects["many/7"].bytes, b"2");
}
