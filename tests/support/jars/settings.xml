<!-- Debezium's pom names repositories that none of these artifacts needs. This keeps Maven away from them. -->
<settings>
  <mirrors>
    <mirror><id>nowhere</id><mirrorOf>*,!central</mirrorOf><url>file:///nonexistent</url></mirror>
  </mirrors>
</settings>
