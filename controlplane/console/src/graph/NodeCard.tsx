import { Box, Group, Text, ThemeIcon } from "@mantine/core";
import { Handle, type Node, type NodeProps, Position } from "@xyflow/react";
import type { LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import classes from "./Graph.module.css";
import { CARD, type Point } from "./layout";

export type Card = {
  id: string;
  title: string;
  subtitle?: string;
  icon: LucideIcon;
  /** A Mantine colour, for the icon. */
  colour: string;
  /** The card's accessible name, by default the title and the subtitle. */
  name?: string;
  /** Colours the border. Say the same in words, in `badge` or `body`. */
  tone?: "danger" | "warning" | "muted";
  /** The badge is shown in the upper right corner. */
  badge?: ReactNode;
  /** Under the title. Give a `height` that holds it. */
  body?: ReactNode;
  height?: number;
  /** Without it, the card goes where the automatic layout puts it. */
  position?: Point;
  /** The side on which it has no visible port. */
  closed?: "left" | "right";
};

export type CardNode = Node<Card, "card">;

export function NodeCard({ data: card, isConnectable }: NodeProps<CardNode>) {
  const port = (side: "left" | "right") => ({
    className: classes.port,
    isConnectable,
    isConnectableStart: isConnectable,
    "data-closed": card.closed === side || undefined,
  });
  return (
    <Box className={classes.card} data-tone={card.tone} w={CARD.width} mih={card.height ?? CARD.height}>
      <Handle type="target" position={Position.Left} {...port("left")} />
      <Group gap="xs" wrap="nowrap" h={CARD.height - 2}>
        <ThemeIcon variant="light" color={card.colour} size={34}>
          <card.icon size={18} aria-hidden />
        </ThemeIcon>
        <Box miw={0}>
          <Text size="sm" fw={600} truncate title={card.title}>
            {card.title}
          </Text>
          <Text size="xs" c="dimmed" truncate title={card.subtitle}>
            {card.subtitle}
          </Text>
        </Box>
      </Group>
      {card.body && <Box pb="xs">{card.body}</Box>}
      {card.badge && <div className={classes.badge}>{card.badge}</div>}
      <Handle type="source" position={Position.Right} {...port("right")} />
    </Box>
  );
}
