use devd_client::BusyError;
use devd_core::{State, Task, TaskId};
use tokio::sync::mpsc;

use super::*;

/// A listing of 50 tasks, of which the first `refused_count` are refused.
fn create_listing(refused_count: u32) -> Result<Arc<Listing>, Error> {
    let tasks = (0..50).map(|index| match TaskId::new("worker", index).unwrap() {
        id if index < refused_count => Task::down(id, None, State::Refused, "refused".into()),
        id => Task::up(id, None, Arc::default()),
    });
    Ok(Listing::new(tasks.collect())?.into())
}

struct TestFeed {
    feed: PageFeed,
    sender: mpsc::UnboundedSender<Result<Arc<Listing>, Error>>,
}

impl TestFeed {
    /// Returns the feed and its first viewer.
    fn start() -> (Self, BoxStream<'static, Bytes>) {
        let (feed, (sender, mut receiver)) = (PageFeed::default(), mpsc::unbounded_channel());
        let viewer = feed.subscribe(|| stream::poll_fn(move |cx| receiver.poll_recv(cx)).boxed());
        (Self { feed, sender }, viewer)
    }

    fn add_viewer(&self) -> BoxStream<'static, Bytes> {
        self.feed.subscribe(|| panic!("the cluster is followed twice"))
    }

    async fn publish(&self, result: Result<Arc<Listing>, Error>) {
        self.sender.send(result).unwrap();
        sleep(2 * MIN_UPDATE_INTERVAL).await;
    }
}

async fn expect_event(viewer: &mut BoxStream<'static, Bytes>, expected_name: &str) -> Bytes {
    let event = viewer.next().await.unwrap();
    assert!(event.starts_with(format!("event: {expected_name}\n").as_bytes()), "{event:?}");
    event
}

#[tokio::test(start_paused = true)]
async fn viewers_share_each_event_and_the_last_one_stops_the_watch() {
    let (feed, mut first_viewer) = TestFeed::start();
    let mut second_viewer = feed.add_viewer();
    for (refused_count, expected_name) in [(0, "page"), (1, "patch")] {
        feed.publish(create_listing(refused_count)).await;
        let first_event = expect_event(&mut first_viewer, expected_name).await;
        let second_event = expect_event(&mut second_viewer, expected_name).await;
        assert_eq!(first_event.as_ptr(), second_event.as_ptr());
    }
    expect_event(&mut first_viewer, "heartbeat").await;
    drop((first_viewer, second_viewer));
    timeout(HEARTBEAT_INTERVAL, feed.sender.closed()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_slow_viewer_gets_the_missed_patches_or_else_the_page() {
    let (feed, mut viewer) = TestFeed::start();
    feed.publish(create_listing(0)).await;
    expect_event(&mut viewer, "page").await;
    for (update_count, expected_names) in [(3, &["patch"; 3][..]), (70, &["page"])] {
        for index in 0..update_count {
            feed.publish(create_listing(index % 2)).await;
        }
        for expected_name in expected_names.iter().chain(&["heartbeat"]) {
            expect_event(&mut viewer, expected_name).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_of_the_watch_reaches_every_viewer_until_the_next_listing() {
    let error = Error::from(BusyError::Limit { resource: "tasks", limit: 7 });
    let (feed, mut viewer) = TestFeed::start();
    feed.publish(Err(error.clone())).await;
    let event = expect_event(&mut viewer, "failure").await;
    assert!(str::from_utf8(&event).unwrap().contains(&error.to_string()));
    feed.publish(create_listing(0)).await;
    expect_event(&mut viewer, "page").await;

    feed.publish(Err(error)).await;
    assert_eq!(feed.feed.get_current_listing(), None);
    let mut late_viewer = feed.add_viewer();
    expect_event(&mut late_viewer, "page").await;
    feed.publish(create_listing(0)).await;
    for viewer in [&mut viewer, &mut late_viewer] {
        expect_event(viewer, "failure").await;
        expect_event(viewer, "patch").await;
    }
}
