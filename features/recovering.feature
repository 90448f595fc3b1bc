Feature: Recovering and auditing
  Nothing that finished is lost, and every change can be traced and taken back.

  Background:
    Given a project whose file "list.txt" has the lines "one two"
    And the plan
      """
      [subplans.first]
      run = "echo three >> list.txt"
      [subplans.second]
      run = 'test -e "$OUT/mended" && echo four >> list.txt'
      needs = ["first"]
      """

  Scenario: A retry keeps what succeeded
    When I type: eventplan run; touch "$OUT/mended"; eventplan retry && eventplan apply
    Then "list.txt" has the lines "one two three four"
    And subplan "first" is merged after 1 attempts

  Scenario: I take the part that merged, and then take it back
    When I type: eventplan run; eventplan apply --partial
    Then "list.txt" has the lines "one two three"
    When I type: eventplan undo
    Then my files are as they were

  Scenario: I resume a run that was killed
    Given a run that was killed during the second of two subplans
    When I type: eventplan status
    Then it prints "Next: eventplan resume"
    When I type: eventplan resume
    Then subplan "1" is merged after 1 attempts
    And subplan "2" is merged after 2 attempts

  Scenario: I ask who wrote a line
    When I type: touch "$OUT/mended"; eventplan run --apply
    And I type: eventplan why list.txt:4
    Then it prints "second, attempt 1"
    When I type: eventplan why list.txt:1
    Then it prints "No plan wrote"

  Scenario: A branch's trailer vouches for the log
    When I type: touch "$OUT/mended"; eventplan run && eventplan apply --branch result
    And I type: eventplan verify --head $(git log -1 --format='%(trailers:key=Eventplan-Head,valueonly)' result)
    Then it prints "verifies"
    And my files are as they were
    When I type: eventplan verify --head $(printf %064d 0)
    Then the exit code is 1

  Scenario: A fork runs only from where I ask
    When I type: touch "$OUT/mended"; eventplan run && eventplan fork --from second
    Then subplan "first" is merged after 0 attempts
    And subplan "second" is merged after 1 attempts

  Scenario: An export tells the same story elsewhere
    When I type: eventplan run; eventplan export -o "$OUT/plan.zip"
    And I type: cd "$OUT" && eventplan import plan.zip && eventplan verify && eventplan diff
    Then it prints "+three"
