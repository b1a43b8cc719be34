<robot name="arm">
  <joint name="mount" type="fixed"><parent link="base"/><child link="link0"/><origin xyz="0.2 0.3 0.7" rpy="0 0 0.02"/></joint>
  <joint name="joint1" type="revolute"><parent link="link0"/><child link="link1"/><origin xyz="0 0 0.1"/><axis xyz="0 0 1"/><limit lower="-3" upper="3"/></joint>
  <joint name="joint2" type="revolute"><parent link="link1"/><child link="link2"/><origin xyz="0 0 0.05"/><axis xyz="0 1 0"/><limit lower="-3" upper="3"/></joint>
  <joint name="joint3" type="revolute"><parent link="link2"/><child link="link3"/><origin xyz="0 0 0.25"/><axis xyz="0 1 0"/><limit lower="-3" upper="3"/></joint>
  <joint name="joint4" type="revolute"><parent link="link3"/><child link="link4"/><origin xyz="0.25 0 0"/><axis xyz="0 1 0"/><limit lower="-3" upper="3"/></joint>
  <joint name="joint5" type="revolute"><parent link="link4"/><child link="link5"/><origin xyz="0.07 0 0"/><axis xyz="0 0 1"/><limit lower="-3" upper="3"/></joint>
  <joint name="joint6" type="revolute"><parent link="link5"/><child link="link6"/><origin xyz="0.03 0 0"/><axis xyz="1 0 0"/><limit lower="-3" upper="3"/></joint>
</robot>
