"""The page's first screen, and its pull requests."""

import pytest
from playwright.sync_api import expect

from eventplan import Campaign
from tests.agents import WRITE, agents, task
from tests.browser import MARKUP, inspect, open_page, open_plan, press, state_is
from tests.forges.shop import Shop
from tests.support import Repo, edit, make_plan, wait_for

only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)
GATED = {"change": edit(1, "one"), "gate": {"needs": ["change"], "approve": f"Go on? {MARKUP}"}}


def card(page, name):
    return page.locator(".need", has=page.get_by_role("heading", name=name))


def answer(page, name, button):
    card(page, name).get_by_role("button", name=button, exact=True).press("Enter")


def test_each_thing_that_waits_is_answered_on_the_first_screen(repo, page, tmp_path):
    asks = agents(worker=[{"sh": WRITE, "ask": f"Which? {MARKUP}"}, {"sh": WRITE}])
    paid = agents(worker={"sh": WRITE, "cost": 1.0})
    plans = [
        repo.run(GATED, name="Gated"),
        repo.run({"asker": task()}, agents=asks, name="Asking"),
        repo.run({"x": task(), "y": task()}, agents=paid, max_parallel=1, max_cost=1.0, name="Capped"),
        repo.run({"a": edit(1, "a"), "b": edit(1, "b")}, name="Clashing"),
    ]
    refused = repo.run(GATED, name="Unwanted")
    with Campaign(repo.root) as campaigns:
        campaigns.run(make_plan(GATED, name="Fleet"), repo=[Repo.create(tmp_path / name).root for name in "pq"])
        open_page(page, repo)
        expect(page.locator(".need")).to_have_count(6)
        expect(card(page, "Asking")).to_contain_text(MARKUP)
        expect(card(page, "Capped")).to_contain_text("$1.00 of $1.00")
        expect(card(page, "Fleet")).to_contain_text("2 repositories")
        inspect(page, "needs")
        page.get_by_label("Your answer").fill(MARKUP)
        answer(page, "Gated", "Approve")
        answer(page, "Fleet", "Approve")
        expect(page.locator(".need")).to_have_count(4)
        answer(page, "Asking", "Answer")
        answer(page, "Capped", "Raise the cap")
        answer(page, "Clashing", "Take b")
        answer(page, "Unwanted", "Reject…")
        page.get_by_label("Why").fill("Not this week")
        press(page, "Reject")
        expect(page.locator("#needs")).to_contain_text("Nothing needs you")
        wait_for(lambda: all(repo.project.status(plan.id).ok for plan in plans))
        wait_for(lambda: campaigns.status().counts == {"ready": 2})
    assert MARKUP.encode() in b"".join(repo.project.logs(plans[1].id, prompt=True))
    assert "Not this week" in repo.project.status(refused.id).subplans[-1].error


@pytest.mark.parametrize("is_campaign", [False, True])
def test_a_result_that_has_changed_is_looked_at_before_it_is_approved(repo, page, tmp_path, is_campaign):
    if is_campaign:
        with Campaign(repo.root) as campaigns:
            status = campaigns.run(make_plan(GATED), repo=Repo.create(tmp_path / "one").root)
        plan_id = status.repositories[0].plan_id
    else:
        plan_id = repo.run(GATED).id
    open_page(page, repo)
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_be_enabled()
    repo.project.amend(plan_id, subplan="change", command=edit(2, "unseen"))
    page.get_by_role("link", name="See it as it is now").hover()
    expect(approve).to_be_disabled()
    page.get_by_role("link", name="See it as it is now").click()
    expect(page.locator("main")).to_contain_text("unseen")
    page.go_back()
    press(page, "Approve")
    wait_for(lambda: repo.project.status(plan_id).ok)


def test_an_answered_card_holds_its_place_under_the_pointer(repo, page):
    for name in ("First", "Second"):
        repo.run(GATED, name=name)
    open_page(page, repo)
    approve = card(page, "Second").get_by_role("button", name="Approve")
    approve.click()
    expect(approve).to_be_disabled()
    page.mouse.down()
    page.mouse.up()
    page.mouse.move(0, 0)
    expect(page.locator(".need")).to_have_count(1)
    assert [one.name for one in repo.project.list(waiting=True)] == ["First"]


@only_github
def test_a_pull_request_goes_from_requested_changes_to_merged(repo, page, forge, tmp_path):
    forge.host(repo)
    shop = Shop(forge, repo, repo.copy(tmp_path / "colleague"))
    shop.publish()
    forge.set_check(shop.head, "failure")
    forge.comment(1, MARKUP, path="a.txt", line=1)
    shop.sync()
    open_page(page, repo)
    expect(card(page, "Edit")).to_contain_text("CI failed")
    forge.review(1, "reject")
    press(page, "Sync")
    expect(card(page, "Edit")).to_contain_text("Changes requested")
    expect(page.locator(".comment").first).to_contain_text(MARKUP)
    inspect(page, "needs-pull")
    press(page, "Amend…")
    page.get_by_label("A command").fill(edit(2, "as asked"))
    press(page, "Amend")
    expect(page.locator("dialog")).to_be_hidden()
    page.get_by_role("heading", name="Edit").get_by_role("link").press("Enter")
    expect(page.locator(".pull")).to_contain_text("changes were requested by reviewer")
    inspect(page, "pull")
    red = shop.head
    press(page, "Sync")
    wait_for(lambda: shop.head != red and not repo.project.status().live)
    press(page, "Merge…", "Merge it")
    expect(page.locator("#remark")).to_contain_text("not merged")
    forge.review(1, "approve")
    forge.set_check(shop.head, "success")
    press(page, "Merge…", "Merge it")
    state_is(page, "its pull request is merged")
    assert shop.read("a.txt", "main")[:2] == ["one", "as asked"]


@only_github
def test_a_split_shows_its_progress_and_each_piece_is_merged_or_closed(repo, page, forge):
    repo.commit({f"{folder}/file": "old\n" for folder in ("api", "lib", "web")})
    forge.host(repo)
    repo.run({"a": "echo new | tee */file"}, name="Renew", checks=["true"], pull_request={"split": "folder"})
    repo.project.publish()
    open_plan(page, repo)
    expect(page.locator("#progress")).to_contain_text("3 open")
    press(page, "Merge api", "Merge it", "Close web", "Close it")
    expect(page.locator(".legend")).to_contain_text("1 closed")
    expect(page.locator("#pulls")).to_contain_text("1 of 3 files landed")
    inspect(page, "pieces")
    assert [pull.state for pull in forge.pulls()] == ["merged", "open", "closed"]
