Feature: Running a plan
  Subplans run in sandboxes. My files change only when I apply the result.

  Background:
    Given a project whose file "list.txt" has the lines "one two three four five six seven"

  Scenario: A run changes nothing until it is applied
    When I type: eventplan run -c "sed -i.old s/one/1/ list.txt; rm *.old" -c "echo eight >> list.txt"
    Then the exit code is 0
    And it prints "Next: eventplan apply"
    And my files are as they were
    When I type: eventplan apply
    Then "list.txt" has the lines "1 two three four five six seven eight"

  Scenario: The diff is a patch that git takes
    When I type: eventplan run -c "echo eight >> list.txt" && eventplan diff | git apply
    Then "list.txt" has the lines "one two three four five six seven eight"

  Scenario: The starter plan runs as it is written
    When I type: eventplan init && eventplan validate && eventplan run --apply
    Then the exit code is 0
    And it prints "check passed: test -"

  Scenario: A subplan starts from what its dependencies wrote, and no more
    Given the plan
      """
      [subplans.last]
      run = "cat *.part > seen"
      needs = ["first"]
      [subplans.first]
      run = "echo first > first.part"
      [subplans.aside]
      run = "echo aside > aside.part"
      """
    When I type: eventplan run --apply
    Then "seen" has the lines "first"

  Scenario Outline: The mode decides what a subplan sees
    When I type: eventplan run --apply --mode <mode> -c "touch new.txt" -c "ls [ln]*.txt > seen"
    Then "seen" has the lines "<seen>"

    Examples:
      | mode       | seen             |
      | sequential | list.txt new.txt |
      | parallel   | list.txt         |

  Scenario: A failure is shown, stops its dependents and spares the rest
    Given the plan
      """
      [subplans.broken]
      run = "echo out of cheese; exit 1"
      [subplans.later]
      run = "touch later"
      needs = ["broken"]
      [subplans.other]
      run = "touch other"
      """
    When I type: eventplan run --apply
    Then the exit code is 1
    And it prints "out of cheese"
    And the subplans are "broken errored, later cancelled, other merged"
    And my files are as they were

  Scenario: Failing fast cancels what is running and what waits
    When I type: eventplan run --fail-fast --max-parallel 2 -c "exit 1" -c "sleep 60" -c "true"
    Then the subplans are "1 errored, 2 cancelled, 3 cancelled"

  Scenario Outline: Only what might go better is tried again
    When I type: eventplan run --max-retries 2 -c '<command>'
    Then subplan "1" is <state> after <attempts> attempts

    Examples:
      | command                     | state   | attempts |
      | test $EVENTPLAN_ATTEMPT = 2 | merged  | 2        |
      | exit 1                      | errored | 3        |
      | no-such-program             | errored | 1        |

  Scenario: A timeout ends an attempt
    When I type: eventplan run --timeout-seconds 0.3 -c "sleep 60"
    Then the exit code is 1
    And it prints "TimeoutError"

  Scenario: A failing check stops the apply and names its culprit
    When I type: eventplan run --apply -c "touch good" -c "touch bad" --check "test ! -e bad"
    Then the exit code is 1
    And it prints "culprits: 2"
    And my files are as they were

  Scenario: Only a check verifies a line of the definition of done
    Given the plan
      """
      definition_of_done = '''
      - There is a note: `test -e note`
      - The note is witty
      '''
      checks = ["test -e note"]
      invariants = ["Be brief", { text = "Keep the list", protect = ["list.txt"] }]
      subplans.write.run = "touch note"
      """
    When I type: eventplan run
    Then it prints "[verified] There is a note"
    And it prints "[not verified] The note is witty"
    And it prints "[advisory] Be brief"
    And it prints "[verified] Keep the list"

  Scenario: A cycle is spelt out before anything runs
    Given the plan
      """
      subplans.a = { run = "true", needs = ["b"] }
      subplans.b = { run = "true", needs = ["a"] }
      """
    When I type: eventplan run
    Then the exit code is 2
    And it prints "a -> b -> a"
    When I type: eventplan list
    Then it prints "No plans yet"

  Scenario: A subplan adds subplans of its own
    When I type: eventplan run --apply -c 'echo "subplans.child.run = \"echo born > child\"" > "$EVENTPLAN_SPAWN"'
    Then the subplans are "1 merged, 1/child merged"
    And "child" has the lines "born"
