Feature: The library
  The services behind the commands work from Python, with or without a project.

  Scenario: Functions run side by side, up to the limit
    When 12 functions run with max_parallel 3, each waiting until 3 are running
    Then no more than 3 ran at once
    And the merged files hold every function's file

  Scenario: Statuses come in the order of completion
    When a slow function is listed before a quick one
    Then the statuses are in the order "quick slow"

  Scenario: A log on disk lets a second call return the first outcome
    When the same plan id is executed twice on one log
    Then the function ran once

  Scenario: Outputs can be merged without running anything
    When I merge two outputs that add different files
    Then the merged files hold every function's file

  Scenario: I drive the phases with actors of my own
    Given a project whose file "list.txt" has the lines "one"
    When my strategist decides "Add two" and my actor writes "two" to "list.txt"
    Then the events I heard include "strategize_started strategize_complete execute_started execute_complete"
    And my files are as they were
    When I type: eventplan status; eventplan apply
    Then it prints "Add two"
    And "list.txt" has the lines "two"

  Scenario: A plan cannot execute before it is strategized
    Given a project whose file "list.txt" has the lines "one"
    Then executing a new plan is refused with "it is queued in the strategize phase"

  Scenario: Resources inside one boundary share a sandbox
    Given a project whose file "list.txt" has the lines "one"
    And the project is a boundary, with a folder in it, a file in that, and a stray resource beside it
    Then the folder and the file get one sandbox, which holds a copy of "list.txt"
    And the stray resource is refused for having no boundary
